#include "chat/conversation.hpp"

#include <algorithm>
#include <array>
#include <map>

#include "base/error.hpp"
#include "base/file.hpp"
#include "base/hash.hpp"
#include "base/strings.hpp"
#include "request/fields.hpp"

namespace drywood {
namespace {

constexpr char markup = '\0';
constexpr char untrusted = MarkedText::untrusted;

// Some templates spell a control token as '<|' + role + '|>'. These roles may do that.
bool is_standard_role(std::string_view role) {
  constexpr std::array<std::string_view, 5> roles{"system", "user", "assistant", "tool",
                                                  "developer"};
  return std::find(roles.begin(), roles.end(), role) != roles.end();
}

// The model wrote an assistant's turn, which must get the same tokens when it is replayed, and a
// host's instructions may show the model its own tags. All other text may come from anyone.
char content_mark(std::string_view role) {
  const bool trusted = role == "assistant" || role == "system" || role == "developer";
  return trusted ? MarkedText::plain : untrusted;
}

void append_marked(MarkedBuffer& to, std::string_view text, char mark) {
  to.bytes += text;
  to.marks.append(text.size(), mark);
}

Json describe_function(const Tool& tool) {
  const std::string name = format_text("tools: the parameters of {}", quote(tool.name));
  return Json()
      .add("name", tool.name)
      .add("description", tool.description)
      .add("parameters", parse_argument(schema_of(tool), name));
}

// Some clients send no text for a call without arguments. Some send back a call that was cut short,
// along with an error as its result, and that must not be the end of the conversation.
Json arguments_of(const ToolCall& call) {
  const std::string_view text = trimmed(call.arguments);
  if (!text.empty() && text != "null" && !text.starts_with('{')) {
    fail(ErrorCode::invalid_argument,
         "messages: the arguments of a call of {}: expected a JSON object", quote(call.name));
  }
  Result<Json> arguments = guard([&] { return parse_json(text, "arguments"); });
  if (!arguments && arguments.error().code != ErrorCode::corrupt) throw Failure(arguments.error());
  return arguments && !arguments->is_null() ? *std::move(arguments) : Json::Object();
}

void write_python(const Json& value, std::string_view quote_mark, std::string& out) {
  if (value.is_null()) {
    out += "None";
  } else if (const auto* boolean = value.get<bool>()) {
    out += *boolean ? "True" : "False";
  } else if (const auto* items = value.get<Json::Array>()) {
    out += '[';
    for (const Json& item : *items) {
      if (&item != items->data()) out += ", ";
      write_python(item, quote_mark, out);
    }
    out += ']';
  } else if (value.get<std::string>() != nullptr && quote_mark == "'") {
    std::string text = value.dump_strict();
    text = text.substr(1, text.size() - 2);
    // A double quote is always escaped there, so the backslash before one is its own.
    replace_each(text, "\\\"", "\"");
    replace_each(text, "'", "\\'");
    out.append("'").append(text).append("'");
  } else {
    out += value.dump_strict();
  }
}

std::string write_arguments(const CallSyntax& syntax, const Json& arguments) {
  if (syntax.style != ArgumentStyle::python) return arguments.dump_strict();
  std::string text = "(";
  for (const auto& [key, value] : *arguments.get<Json::Object>()) {
    text.append(text.size() > 1 ? ", " : "").append(key) += '=';
    write_python(value, syntax.quote, text);
  }
  return text + ')';
}

/// A message as the template will get it.
struct Turn {
  std::string_view role;
  MarkedBuffer content{};
  std::string reasoning{};
  std::span<const ToolCall> calls{};
  std::string_view call_id{};
  std::string_view tool_name{};
  std::string tools{};
};

class ConversationBuilder {
 public:
  ConversationBuilder(Rendering& rendering, const detail::ChatTemplateImpl& chat,
                      const Conversation& conversation)
      : rendering_(rendering),
        chat_(chat),
        conversation_(conversation),
        messages_(conversation.messages),
        uses_tools_(!conversation.tools.empty() ||
                    std::ranges::any_of(messages_, [](const Message& message) {
                      return !message.tool_calls.empty() || !message.tool_call_id.empty();
                    })) {
    for (std::size_t i = 0; i < messages_.size(); ++i) {
      if (messages_[i].role == "user") current_from_ = i;
    }
  }

  void build() {
    for (std::size_t i = 0; i < messages_.size();) i = add_message(i);
    if (!turns_.empty()) {
      append_marked(turns_.back().content, conversation_.end_tag, content_mark(turns_.back().role));
    }
    if (!conversation_.tools.empty()) add_tools();
    if (uses_tools_ && turns_.size() > 1 && turns_.back().role == "tool") keep_system_in_loop();
    jinja::List list(rendering_.budget());
    for (const Turn& turn : turns_) list.push(to_value(turn));
    rendering_.add_reserved("messages", std::move(list));
  }

 private:
  const TemplateAbilities& abilities() const { return chat_.abilities(); }
  const CallSyntax& syntax() const { return *abilities().calls; }

  /// Returns the index of the next message to add.
  std::size_t add_message(std::size_t index) {
    const Message& message = messages_[index];
    if (message.role == "assistant") return add_answer(index);
    if (message.role == "tool" && uses_tools_) {
      add_result(message, nullptr);
    } else if (message.role == "system" && index != 0 && !abilities().writes_late_system) {
      join(turns_.back().role == "assistant" ? "user" : turns_.back().role, message.content,
           MarkedText::plain);
    } else if (message.role == "user" && must_join_user()) {
      join(turns_.back().role, message.content, untrusted);
    } else {
      add_turn(message.role, message.content);
    }
    return index + 1;
  }

  bool must_join_user() const {
    const std::string_view last = turns_.empty() ? "" : turns_.back().role;
    return joins_user_ || (last == "user" && !abilities().takes_user_after_user) ||
           (last == "tool" && uses_tools_ && !abilities().takes_user_after_result);
  }

  /// Takes the first turn out, and puts its text in front of another's.
  void fold_first_into(Turn& turn) {
    MarkedBuffer content = std::move(turns_.front().content);
    append_marked(content, "\n\n", markup);
    turn.content = {content.bytes + turn.content.bytes, content.marks + turn.content.marks};
    turns_.erase(turns_.begin());
  }

  // Mistral's older templates write the system prompt into the user's message if that is the last
  // one, and else nowhere.
  void keep_system_in_loop() {
    if (turns_.front().role != "system" || abilities().writes_system_after_result) return;
    const auto user = std::find_if(turns_.rbegin(), turns_.rend(),
                                   [](const Turn& turn) { return turn.role == "user"; });
    if (user != turns_.rend()) fold_first_into(*user);
  }

  Turn& add_turn(std::string_view role, std::string_view content) {
    joins_user_ = false;
    Turn& turn = turns_.emplace_back(Turn{role});
    append_marked(turn.content, content, content_mark(role));
    return turn;
  }

  // Many templates insist that roles alternate, so text that must pass for another role's joins
  // the messages of that role around it.
  void join(std::string_view role, std::string_view text, char mark) {
    if (turns_.empty() || turns_.back().role != role) add_turn(role, "");
    MarkedBuffer& content = turns_.back().content;
    append_marked(content, content.bytes.empty() ? "" : "\n\n", mark);
    append_marked(content, text, mark);
    joins_user_ = role == "user";
  }

  // Most templates write no ids, so the results that follow are put in the order of their calls.
  std::size_t add_answer(std::size_t index) {
    const Message& message = messages_[index];
    const std::span<const ToolCall> calls = message.tool_calls;
    const bool one_by_one = !calls.empty() && syntax().separators.empty();
    add_assistant_turn(message, one_by_one ? calls.first(1) : calls, index >= current_from_);
    std::size_t end = index + 1;
    std::vector<const Message*> results(calls.size());
    std::vector<const Message*> unmatched;
    std::map<std::string_view, std::size_t> places;
    for (const ToolCall& call : calls)
      places.emplace(call.id, static_cast<std::size_t>(&call - calls.data()));
    for (; !calls.empty() && end < messages_.size() && messages_[end].role == "tool"; ++end) {
      // Ids may be missing or repeated, so a result that could be in its call's place stays there.
      std::size_t call = end - index - 1;
      const std::string& id = messages_[end].tool_call_id;
      if (call >= calls.size() || (!id.empty() && calls[call].id != id)) {
        const auto place = places.find(id);
        call = place == places.end() ? calls.size() : place->second;
      }
      const bool matched = call < calls.size() && results[call] == nullptr;
      (matched ? results[call] : unmatched.emplace_back()) = &messages_[end];
    }
    for (std::size_t i = 0; i < calls.size(); ++i) {
      if (one_by_one && i != 0) add_assistant_turn({}, calls.subspan(i, 1), false);
      if (results[i] != nullptr) add_result(*results[i], &calls[i]);
    }
    for (const Message* result : unmatched) add_result(*result, nullptr);
    return end;
  }

  // Templates leave out the reasoning from before the user's last message, and so does this.
  void add_assistant_turn(const Message& message, std::span<const ToolCall> calls, bool current) {
    Turn& turn = add_turn("assistant", "");
    std::string_view text = message.content;
    if (chat_.reasoning != nullptr) turn.reasoning = message.reasoning;
    if (!calls.empty() && !text.empty() && syntax().text_as_reasoning) {
      turn.reasoning.append(turn.reasoning.empty() ? "" : "\n\n").append(std::exchange(text, {}));
    }
    if (!turn.reasoning.empty() && !abilities().writes_reasoning) {
      if (current && chat_.reasoning != nullptr) write_reasoning(turn, *chat_.reasoning);
      turn.reasoning.clear();
    } else if (turn.reasoning.empty() && current && conversation_.reasoning_is_off &&
               abilities().needs_blank_reasoning) {
      turn.reasoning = "\n";
    }
    // Calls have a place of their own, so markup in the text is at best a quotation. The start of a
    // message that is to be continued is the host's, though.
    const bool is_prefix = !conversation_.end_tag.empty() && &message == &messages_.back();
    append_marked(turn.content, text, uses_tools_ && !is_prefix ? untrusted : MarkedText::plain);
    if (calls.empty()) return;
    if (abilities().writes_calls) {
      turn.calls = calls;
    } else {
      append_marked(turn.content, text.empty() ? "" : "\n", markup);
      write_calls(turn.content, calls);
    }
  }

  static void write_reasoning(Turn& turn, const ReasoningSyntax& syntax) {
    append_marked(turn.content, std::string(syntax.open) += syntax.padding, markup);
    append_marked(turn.content, turn.reasoning, untrusted);
    append_marked(turn.content, std::string(syntax.padding).append(syntax.close) += syntax.padding,
                  markup);
  }

  void write_calls(MarkedBuffer& content, std::span<const ToolCall> calls) const {
    const CallSyntax& own = syntax();
    append_marked(content, own.openings.usual(), markup);
    for (const ToolCall& call : calls) {
      append_marked(content, call.name, untrusted);
      append_marked(content, own.before_arguments.usual(), markup);
      append_marked(content, write_arguments(own, arguments_of(call)), untrusted);
      append_marked(content, (&call == &calls.back() ? own.closings : own.separators).usual(),
                    markup);
    }
  }

  void add_result(const Message& message, const ToolCall* call) {
    if (!abilities().is_generic()) {
      Turn& turn = add_turn("tool", message.content);
      turn.call_id = call != nullptr ? call->id : message.tool_call_id;
      if (call != nullptr) turn.tool_name = call->name;
      return;
    }
    // The generic markup is plain text to the tokenizer, so a result must not be able to spell it.
    std::string text = message.content;
    replace_each(text, "<tool_", "&lt;tool_");
    replace_each(text, "</tool_", "&lt;/tool_");
    join("user", format_text("<tool_response>\n{}\n</tool_response>", text), untrusted);
  }

  void add_tools() {
    Json::Array functions;
    for (const Tool& tool : conversation_.tools) functions.push_back(describe_function(tool));
    if (abilities().is_generic()) return explain_tools(functions);
    if (syntax().tools_in_system_message) {
      system_turn().tools = Json(std::move(functions)).dump_strict();
      return;
    }
    jinja::List tools(rendering_.budget());
    for (Json& function : functions) {
      tools.push(
          rendering_.convert(Json().add("type", "function").add("function", std::move(function))));
    }
    rendering_.add_reserved("tools", std::move(tools));
  }

  Turn& system_turn() {
    if (turns_.empty() || turns_.front().role != "system")
      turns_.insert(turns_.begin(), {"system"});
    return turns_.front();
  }

  void explain_tools(const Json::Array& functions) {
    MarkedBuffer& content = system_turn().content;
    append_marked(content, content.bytes.empty() ? "" : "\n\n", markup);
    append_marked(content, "You can call these tools. Their parameters are JSON Schemas.\n",
                  markup);
    for (const Json& function : functions) {
      append_marked(content, function.dump_strict() + '\n', untrusted);
    }
    append_marked(
        content,
        "\nTo call a tool, write:\n<tool_call>\n{\"name\": \"NAME\", \"arguments\": {...}}\n"
        "</tool_call>\nIts result will follow between <tool_response> tags.",
        MarkedText::plain);
    if (abilities().writes_system) return;
    turns_.front().role = "user";
    if (turns_.size() > 1 && turns_[1].role == "user") fold_first_into(turns_[1]);
  }

  jinja::Value id_value(std::string_view id) {
    const bool usual = id.size() == call_id_size && std::ranges::all_of(id, [](char c) {
                         return (c >= '0' && c <= '9') || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z');
                       });
    if (usual || !syntax().has_ids()) return rendering_.text(id);
    return rendering_.text(make_call_id(hash64(text_bytes(id))));
  }

  jinja::Value to_value(const ToolCall& call) {
    jinja::Dict value(rendering_.budget());
    value.set("id", id_value(call.id));
    value.set("type", rendering_.text("function"));
    value.set("function", rendering_.convert(
                              Json().add("name", call.name).add("arguments", arguments_of(call))));
    return value;
  }

  jinja::Value to_value(const Turn& turn) {
    jinja::Budget& budget = rendering_.budget();
    jinja::Dict value(budget);
    value.set("role", rendering_.text(turn.role, is_standard_role(turn.role) ? markup : untrusted));
    value.set("content", {budget, {turn.content.bytes, turn.content.marks.data()}});
    if (!turn.reasoning.empty()) {
      const jinja::Value reasoning = rendering_.text(turn.reasoning);
      for (const char* key : {"reasoning_content", "reasoning", "thinking"}) {
        value.set(key, reasoning);
      }
    }
    if (!turn.calls.empty()) {
      jinja::List calls(budget);
      for (const ToolCall& call : turn.calls) calls.push(to_value(call));
      value.set("tool_calls", std::move(calls));
    }
    if (turn.role == "tool" && uses_tools_) value.set("tool_call_id", id_value(turn.call_id));
    if (!turn.tool_name.empty()) value.set("name", rendering_.text(turn.tool_name));
    if (!turn.tools.empty()) value.set("tools", rendering_.text(turn.tools));
    return value;
  }

  Rendering& rendering_;
  const detail::ChatTemplateImpl& chat_;
  const Conversation& conversation_;
  std::span<const Message> messages_;
  bool uses_tools_;
  std::size_t current_from_ = 0;  // The index of the user's last message.
  std::vector<Turn> turns_;
  bool joins_user_ = false;  // The last turn has text that only passes for the user's.
};

}  // namespace

void add_conversation(Rendering& rendering, const detail::ChatTemplateImpl& chat,
                      const Conversation& conversation) {
  ConversationBuilder(rendering, chat, conversation).build();
}

}  // namespace drywood
