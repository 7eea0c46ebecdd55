// One run of a chat template.
#pragma once

#include <chrono>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "chat/chat_source.hpp"
#include "chat/template_probe.hpp"
#include "format/json.hpp"
#include "jinja/template.hpp"
#include "tokenizer/rewrite.hpp"

namespace drywood {

struct detail::ChatTemplateImpl {
 public:
  ChatTemplateImpl(ChatSource source, std::string_view name);

  /// Throws if the template has been moved from.
  static const ChatTemplateImpl& of(const ChatTemplate& chat);

  /// The first call probes the template, which a plain conversation never needs.
  const TemplateAbilities& abilities() const;

  jinja::Template program;
  decltype(ChatSource::special_tokens) special_tokens;
  std::vector<std::string> control_tokens;
  const ReasoningSyntax* reasoning;  ///< Null if the model does not reason.

 private:
  mutable std::mutex mutex_;
  mutable std::optional<TemplateAbilities> abilities_;
};

/// Parses JSON that was given as an argument, so that a mistake in it is the caller's.
Json parse_argument(std::string_view json, std::string_view name);

/// Holds the variables. Text from the caller is marked, so that the tokenizer can tell it from the
/// template's own. The values and the result must not outlive this object.
class Rendering {
 public:
  explicit Rendering(const detail::ChatTemplateImpl& chat);

  jinja::Budget& budget() noexcept { return budget_; }
  jinja::Value text(std::string_view bytes, char mark = MarkedText::untrusted);
  jinja::Value convert(const Json& json);

  void set(std::string_view name, jinja::Value value) { variables_.set(name, std::move(value)); }
  /// Sets the members of a JSON object.
  void add_variables(std::string_view json);
  /// Throws if `add_variables` has given that name a value.
  void add_reserved(std::string_view name, jinja::Value value);

  jinja::Text run(std::chrono::system_clock::time_point now);

 private:
  const detail::ChatTemplateImpl& chat_;
  jinja::Budget budget_;
  jinja::Dict variables_{budget_};
};

}  // namespace drywood
