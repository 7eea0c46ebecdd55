// What stands behind a `Tool`.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "drywood/tools.hpp"
#include "grammar/token_matcher.hpp"
#include "turn/turn_reader.hpp"

namespace drywood {

namespace tools {

struct CallOptions {
  std::span<const Tool> tools{};  ///< Those among the scanner's `names` can be called.
  bool parallel = true;
  std::uint64_t first_id = 0;  ///< The calls' ids are made from this number and the next ones.
};

/// The constraint on the calls of one turn, and the reader of the calls that it has allowed.
struct TurnCalls {
  std::unique_ptr<grammar::TokenMatcher> matcher{};
  std::unique_ptr<turn::CallReader> reader{};
};

}  // namespace tools

/// The engine and the router reach this folder only through these pointers. So the linker leaves it
/// and the folder `grammar` out of a host that never makes a tool or a constraint.
struct detail::ToolSupport {
  /// Compiles the schemas, so call it off the compute thread.
  tools::TurnCalls (*follow_calls)(std::shared_ptr<const turn::TurnScanner> scanner,
                                   const tools::CallOptions& options);
  bool (*takes)(const Tool& tool, std::string_view arguments);
};

}  // namespace drywood
