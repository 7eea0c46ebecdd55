#include "chat/template_probe.hpp"

#include "base/error.hpp"
#include "chat/rendering.hpp"

namespace drywood {
namespace {

constexpr std::string_view sample_tools = R"("tools": [{"type": "function", "function": {
  "name": "probe_tool", "description": ".", "parameters": {"type": "object",
  "properties": {"probe_key": {"type": "string", "description": "."}}, "required": []}}}],)";
constexpr std::string_view sample_system =
    R"({"role": "system", "content": "probe_system", "tools": "[]"})";
constexpr std::string_view sample_user = R"({"role": "user", "content": "."})";
constexpr std::string_view sample_answer = R"({"role": "assistant", "content": "."})";

/// A call and its result.
std::string sample_exchange(std::string_view reasoning) {
  return format_text(R"({{"role": "assistant", "content": "", "reasoning_content": "{0}",
    "reasoning": "{0}", "thinking": "{0}", "tool_calls": [{{"id": "probe0001", "type": "function",
    "function": {{"name": "probe_tool", "arguments": {{"probe_key": "probe_value"}}}}}}]}},
    {{"role": "tool", "content": ".", "name": "probe_tool", "tool_call_id": "probe0001"}})",
                     reasoning);
}

/// Empty if the template refuses the conversation.
std::string render_sample(const detail::ChatTemplateImpl& chat, std::string_view variables,
                          std::initializer_list<std::string_view> messages) {
  std::string list;
  for (const std::string_view message : messages) list.append(list.empty() ? "" : ",") += message;
  try {
    Rendering rendering(chat);
    // A template that was given alone has none of these, until a caller sets them.
    for (const char* name : {"bos_token", "eos_token"}) rendering.set(name, rendering.text(""));
    rendering.add_variables(
        format_text(R"({{{} "add_generation_prompt": true, "messages": [{}]}})", variables, list));
    return std::string(rendering.run({}).view().bytes);
  } catch (const Failure& failure) {
    if (is_system_failure(failure.error())) throw;
    return {};
  }
}

bool holds(std::string_view text, std::string_view part) { return text.find(part) != text.npos; }

const CallSyntax* find_call_syntax(std::string_view rendered) {
  for (const CallSyntax& syntax : call_syntaxes()) {
    for (const char* signature : syntax.signatures) {
      if (holds(rendered, signature)) return &syntax;
    }
  }
  return &generic_call_syntax();
}

}  // namespace

const ReasoningSyntax* find_reasoning_syntax(std::string_view literals) noexcept {
  for (const ReasoningSyntax& syntax : reasoning_syntaxes()) {
    if (holds(literals, syntax.signature)) return &syntax;
  }
  return nullptr;
}

TemplateAbilities probe_template(const detail::ChatTemplateImpl& chat) {
  const std::string with_system = render_sample(chat, sample_tools, {sample_system, sample_user});
  const std::string with_call =
      render_sample(chat, sample_tools, {sample_user, sample_exchange("probe_reasoning")});
  const std::string with_late_system =
      render_sample(chat, "", {sample_user, sample_answer, sample_system, sample_user});
  TemplateAbilities found{.calls = find_call_syntax(with_system + with_call),
                          .writes_reasoning = holds(with_call, "probe_reasoning"),
                          .writes_system = holds(with_system, "probe_system")};
  const std::string exchange = sample_exchange("");
  const std::string in_loop =
      render_sample(chat, sample_tools, {sample_system, sample_user, exchange});
  found.writes_system_after_result = in_loop.empty() || holds(in_loop, "probe_system");
  // A template that refuses even one plain message has some other need, such as a variable. Its
  // refusals then say nothing about the order of messages, so they are left as they come.
  const bool refuses_all = render_sample(chat, "", {sample_user}).empty();
  found.writes_late_system = refuses_all || holds(with_late_system, "probe_system");
  found.takes_user_after_user =
      refuses_all || !render_sample(chat, "", {sample_user, sample_user}).empty();
  found.takes_user_after_result =
      refuses_all ||
      !render_sample(chat, sample_tools, {sample_user, exchange, sample_user}).empty();
  // A template that writes Python does not escape its strings, so they could not be read again.
  found.writes_calls = holds(with_call, "probe_value") && !found.is_generic() &&
                       found.calls->style != ArgumentStyle::python;

  if (!found.writes_reasoning) return found;
  const std::string unreasoning = std::string(sample_tools) + R"("enable_thinking": false,)";
  const std::string prompt = render_sample(chat, unreasoning, {sample_user});
  const auto goes_on = [&](std::string_view reasoning) {
    return render_sample(chat, unreasoning, {sample_user, sample_exchange(reasoning)})
        .starts_with(prompt);
  };
  found.needs_blank_reasoning = !goes_on("") && goes_on("\\n");
  return found;
}

}  // namespace drywood
