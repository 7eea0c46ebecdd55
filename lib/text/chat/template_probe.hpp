// Finds out what a chat template can write, by rendering sample conversations with it.
#pragma once

#include <string_view>

#include "chat/reply_syntax.hpp"
#include "drywood/chat_template.hpp"

namespace drywood {

struct TemplateAbilities {
  const CallSyntax* calls = &generic_call_syntax();
  bool writes_calls = false;
  bool writes_reasoning = false;
  bool writes_system = false;
  bool writes_late_system = false;          ///< One that is not the first message.
  bool writes_system_after_result = false;  ///< The first one, when a tool's result is the last.
  bool takes_user_after_user = false;
  bool takes_user_after_result = false;
  /// With reasoning off, the prompt ends with an empty piece of it, which the template writes for
  /// an earlier turn only if that turn has some. A line break is enough.
  bool needs_blank_reasoning = false;

  bool is_generic() const noexcept { return calls == &generic_call_syntax(); }
};

/// Null if the template's own texts have the markup of none.
const ReasoningSyntax* find_reasoning_syntax(std::string_view literals) noexcept;

TemplateAbilities probe_template(const detail::ChatTemplateImpl& chat);

}  // namespace drywood
