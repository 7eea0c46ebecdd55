#include "chat/chat_prompt.hpp"

#include <algorithm>
#include <set>

#include "base/error.hpp"
#include "base/strings.hpp"
#include "chat/conversation.hpp"
#include "tokenizer/tokenizer_tables.hpp"
#include "tokenizer/unicode.hpp"

namespace drywood {
namespace {

using detail::ChatTemplateImpl;

// It is appended to a message that is to be continued, to find that message's end in the prompt.
// As in transformers, its space tells whether the template trims the message.
constexpr std::string_view end_tag = "DRYWOOD_END_OF_MESSAGE ";

// Templates have two names for the switch, and those that have levels know three.
void set_reasoning_effort(Rendering& rendering, std::string_view effort) {
  if (effort.empty()) return;
  constexpr std::pair<std::string_view, const char*> levels[]{
      {"none", "low"},  {"minimal", "low"}, {"low", "low"}, {"medium", "medium"},
      {"high", "high"}, {"xhigh", "high"},  {"max", "high"}};
  for (const auto& [name, level] : levels) {
    if (name != effort) continue;
    rendering.set("enable_thinking", jinja::Value::of(effort != "none"));
    rendering.set("thinking", jinja::Value::of(effort != "none"));
    return rendering.set("reasoning_effort", rendering.text(level));
  }
  fail(ErrorCode::invalid_argument,
       "reasoning_effort: expected none, minimal, low, medium, high, xhigh or max, found {}",
       quote(effort));
}

MarkedBuffer run_template(const ChatTemplateImpl& chat, const Conversation& conversation,
                          const RenderOptions& options, bool add_generation_prompt) {
  Rendering rendering(chat);
  set_reasoning_effort(rendering, options.reasoning_effort);
  if (!options.variables.empty()) rendering.add_variables(options.variables);
  add_conversation(rendering, chat, conversation);
  rendering.add_reserved("add_generation_prompt", jinja::Value::of(add_generation_prompt));
  const jinja::Text text = rendering.run(options.now.value_or(std::chrono::system_clock::now()));
  const jinja::TextView view = text.view();
  return {std::string(view.bytes), view.marks == nullptr ? std::string(view.size(), '\0')
                                                         : std::string(view.marks, view.size())};
}

struct RenderedPrompt {
  MarkedBuffer text;
  TurnStart start;
};

RenderedPrompt begin_turn(const ChatTemplateImpl& chat, Conversation conversation,
                          const RenderOptions& options) {
  RenderedPrompt prompt{run_template(chat, conversation, options, true), TurnStart::fresh};
  if (chat.reasoning == nullptr) return prompt;
  // Only the template's own text counts, in case it writes nothing after the last message.
  const std::string_view own = trimmed(
      std::string_view(prompt.text.bytes).substr(prompt.text.marks.find_last_not_of('\0') + 1));
  if (own.ends_with(chat.reasoning->open)) prompt.start = TurnStart::reasoning_opened;
  if (!own.ends_with(chat.reasoning->close) || chat.reasoning->reopens) return prompt;
  prompt.start = TurnStart::reasoning_closed;
  const bool in_tool_loop =
      !conversation.messages.empty() && conversation.messages.back().role == "tool";
  if (in_tool_loop && chat.abilities().needs_blank_reasoning) {
    conversation.reasoning_is_off = true;
    prompt.text = run_template(chat, conversation, options, true);
  }
  return prompt;
}

// Templates close every piece of reasoning that they write, so an unfinished one is added here.
RenderedPrompt continue_reasoning(const ChatTemplateImpl& chat, Conversation conversation,
                                  const RenderOptions& options) {
  const std::string& reasoning = conversation.messages.back().reasoning;
  conversation.messages = conversation.messages.first(conversation.messages.size() - 1);
  RenderedPrompt prompt = begin_turn(chat, conversation, options);
  if (prompt.start == TurnStart::reasoning_closed) return prompt;
  MarkedBuffer& text = prompt.text;
  if (prompt.start == TurnStart::fresh) {
    text.bytes.append(chat.reasoning->open).append(chat.reasoning->padding);
    text.marks.resize(text.bytes.size());
  }
  text.marks.resize(text.bytes.append(reasoning).size(), MarkedText::untrusted);
  prompt.start = TurnStart::in_reasoning;
  return prompt;
}

RenderedPrompt continue_turn(const ChatTemplateImpl& chat, Conversation conversation,
                             const RenderOptions& options) {
  const Message none;
  const Message& last = conversation.messages.empty() ? none : conversation.messages.back();
  if (!last.tool_calls.empty()) {
    fail(ErrorCode::invalid_argument,
         "continue_final_message: the last message has tool calls; send their results");
  }
  const ReasoningSyntax* const reasoning = chat.reasoning;
  if (reasoning != nullptr && last.content.empty() && !last.reasoning.empty()) {
    return continue_reasoning(chat, conversation, options);
  }
  conversation.end_tag = end_tag;
  MarkedBuffer text = run_template(chat, conversation, options, false);
  const std::string_view all = text.bytes;
  std::size_t end = all.rfind(end_tag.substr(0, end_tag.size() - 1));
  if (end == std::string_view::npos) {
    fail(ErrorCode::invalid_argument,
         "continue_final_message: the chat template does not write the last message");
  }
  if (!all.substr(end).starts_with(end_tag)) {
    end = all.substr(0, end).find_last_not_of(" \t\r\n") + 1;
  }
  text.bytes.resize(end);
  text.marks.resize(end);
  const bool open = reasoning != nullptr && last.content.starts_with(reasoning->open) &&
                    last.content.find(reasoning->close) == std::string::npos;
  return {std::move(text), open ? TurnStart::in_reasoning : TurnStart::in_answer};
}

RenderedPrompt render_prompt(const ChatTemplateImpl& chat, const Conversation& conversation,
                             const RenderOptions& options) {
  if (options.continue_final_message) return continue_turn(chat, conversation, options);
  if (options.add_generation_prompt) return begin_turn(chat, conversation, options);
  return {run_template(chat, conversation, options, false), TurnStart::fresh};
}

// Gemma has added tokens for runs of white space. They are ordinary text, whoever writes them.
bool is_blank(std::string_view spelling) {
  while (!spelling.empty()) {
    const Utf8Char next = read_utf8(spelling);
    if (!is_white_space(next.code) && !spelling.starts_with(space_mark)) return false;
    spelling.remove_prefix(next.size);
  }
  return true;
}

// All text that a template or its model is known to write as markup. It is built only if a message
// spells an added token, which few do.
class TemplateOutput {
 public:
  TemplateOutput(const ChatTemplateImpl& chat, const RenderOptions& options, MarkedText prompt) {
    pieces_.insert(chat.program.literals());
    pieces_.insert(chat.control_tokens.begin(), chat.control_tokens.end());
    add_unmarked(prompt);
    // A template may join a tag from parts, as in '<' + role + '>', for a role that this
    // conversation lacks. Some refuse a role or an order of roles, so there are several samples.
    const std::vector<std::vector<const char*>> samples{{"user", "assistant", "user"},
                                                        {"system", "user"},
                                                        {"developer", "user"},
                                                        {"user", "assistant", "tool"}};
    for (const std::vector<const char*>& roles : samples) {
      std::vector<Message> messages;
      messages.reserve(roles.size());
      for (const char* role : roles) messages.push_back({role, "."});
      try {
        add_unmarked(run_template(chat, {messages}, options, true).view());
      } catch (const Failure& failure) {
        if (is_system_failure(failure.error())) throw;
      }
    }
    // Some templates leave the markup of calls and of their results to the model and the host.
    if (const TemplateAbilities& found = chat.abilities(); !found.is_generic()) {
      pieces_.insert(found.calls->openings.begin(), found.calls->openings.end());
      pieces_.insert(found.calls->closings.begin(), found.calls->closings.end());
      pieces_.emplace(result_markup);
    }
  }

  bool contains(std::string_view spelling) const {
    return std::ranges::any_of(pieces_, [&](const std::string& piece) {
      return piece.find(spelling) != std::string::npos;
    });
  }

 private:
  void add_unmarked(MarkedText text) {
    for (std::size_t at = 0; (at = text.marks.find('\0', at)) != std::string_view::npos;) {
      const std::size_t end = std::min(text.marks.find_first_not_of('\0', at), text.marks.size());
      pieces_.emplace(text.bytes.substr(at, end - at));
      at = end;
    }
  }

  std::set<std::string> pieces_;
};

}  // namespace

std::string render_chat(const ChatTemplate& chat, std::span<const Message> messages,
                        const RenderOptions& options, std::span<const Tool> tools) {
  return render_prompt(ChatTemplateImpl::of(chat), {messages, tools}, options).text.bytes;
}

ChatPrompt encode_chat(const ChatTemplate& chat, const Tokenizer& tokenizer,
                       std::span<const Message> messages, const RenderOptions& options,
                       std::span<const Tool> tools) {
  const ChatTemplateImpl& impl = ChatTemplateImpl::of(chat);
  const RenderedPrompt prompt = render_prompt(impl, {messages, tools}, options);
  std::optional<TemplateOutput> output;
  const auto is_marker = [&](std::string_view spelling) {
    if (is_blank(spelling)) return false;
    if (!output) output.emplace(impl, options, prompt.text.view());
    return output->contains(spelling);
  };
  return {encode_protected(tokenizer, prompt.text.view(), is_marker), prompt.start, impl.reasoning,
          tools.empty() ? nullptr : impl.abilities().calls};
}

}  // namespace drywood
