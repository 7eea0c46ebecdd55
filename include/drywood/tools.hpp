// Functions of the host that a model may call. docs/tools.md has the details.
#pragma once

#include <cstddef>
#include <string>

#include "drywood/result.hpp"

namespace drywood {

namespace detail {
struct ToolSupport;
}

/// The most tools that a request may offer.
inline constexpr std::size_t max_tools = 1024;

/// A function, as it is described to the model. It is checked where it is used.
struct Tool {
  Tool(std::string tool_name, std::string what_it_does, std::string schema = {}) noexcept;

  /// 1 to 128 bytes. Of ASCII, it may have letters, digits and any of `_-.:/`.
  std::string name;
  std::string description;
  /// A JSON Schema for the object of arguments. If it is empty, the tool takes none.
  std::string parameters;

  bool operator==(const Tool&) const = default;

 private:
  friend detail::Access;
  const detail::ToolSupport* impl_;
};

struct ToolCall {
  std::string id{};  ///< The message with the call's result names it.
  std::string name{};
  /// A JSON object. In a reply, it is valid under the tool's schema.
  std::string arguments{};

  bool operator==(const ToolCall&) const = default;
};

enum class ToolChoice {
  automatic,  ///< The model decides whether to call tools.
  none,       ///< It sees the tools, but cannot call them.
  required,   ///< It answers with calls alone.
};

}  // namespace drywood
