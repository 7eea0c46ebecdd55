#include "cli/terminal_chat.hpp"

#include <set>

#include "cli/answer.hpp"
#include "cli/chat_input.hpp"
#include "cli/chat_settings.hpp"
#include "cli/interrupt.hpp"
#include "cli/mapped_files.hpp"
#include "drywood/chat.hpp"
#include "hub/environment.hpp"
#include "protocols/field_values.hpp"
#include "protocols/records.hpp"

namespace drywood::cli {
namespace {

void say(std::string_view line) { show_on_terminal(std::string(line) + '\n', Style::dim); }

std::string counted(std::size_t count, std::string_view noun) {
  return format_text("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string speed_line(const Completion& answer, std::size_t context) {
  const auto rate = [](std::size_t tokens, Milliseconds time) {
    if (tokens == 0 || time.count() <= 0) return std::string();
    return format_text(" at {:.1f}/s", static_cast<double>(tokens) * 1000 / time.count());
  };
  const std::size_t written = answer.tokens.size();
  const std::size_t read = answer.prompt_tokens - answer.cached_tokens;
  // The first token comes from reading the prompt.
  return format_text("{}{}{}; read {}{}; context {} of {}",
                     answer.finish == Finish::cancelled ? "Stopped after " : "",
                     counted(written, "token"),
                     rate(std::max<std::size_t>(written, 1) - 1, answer.timings.decode), read,
                     rate(read, answer.timings.prefill), answer.prompt_tokens + written, context);
}

/// As a shell would take it, since people drop files into a terminal.
fs::path typed_path(std::string text) {
  if (text.size() > 2 && text.front() == text.back() && (text[0] == '"' || text[0] == '\'')) {
    text = text.substr(1, text.size() - 2);
  } else {
    // Other backslashes stay, since Windows separates folders with them.
    replace_each(text, "\\ ", " ");
  }
  const std::optional<std::string> home = hub::environment(os::home_variable);
  return home && text.starts_with("~/") ? fs::path(*home) / text.substr(2) : fs::path(text);
}

class TerminalChat {
 public:
  TerminalChat(const Engine& engine, const Options& options)
      : engine_(engine),
        options_(options),
        model_(engine.model()),
        settings_(model_, options),
        system_(options.system),
        input_(HistoryFile(
                   options.history.value_or(hub::environment_path("DRYWOOD_HISTORY").value_or(""))),
               complete) {}

  void run() {
    note("Type a message, or /help. Ctrl-C stops an answer, and Ctrl-D ends the chat.");
    while (!over_) {
      const std::optional<ChatEntry> entry = input_.next(open_call() ? "result> " : "> ");
      if (!entry) return show_on_terminal("\n");
      if (entry->command != "/save") about_to_replace_.clear();
      // A failure to print an answer ends the chat, so that happens outside the guard.
      if (entry->command.empty()) {
        add_message(entry->text);
      } else if (const Status done = guard([&] { obey(*entry); }); !done) {
        note("drywood: " + done.error().message);
      }
      if (std::exchange(wants_answer_, false)) answer();
    }
  }

 private:
  struct Command {
    std::string_view name;
    std::string_view operands;  ///< In brackets if they may be left out.
    std::string_view help;      ///< Empty for another program's name for a command.
    void (TerminalChat::*function)(const std::string& text);
  };

  static std::span<const Command> commands() {
    using C = TerminalChat;
    static constexpr Command all[]{
        {"/clear", "", "Start anew, with the same system prompt and settings", &C::clear},
        {"/system", "[TEXT]", "Show or change the system prompt; \"\" removes it", &C::system},
        {"/regenerate", "", "Answer the last message again", &C::regenerate},
        {"/save", "FILE", "Write the conversation and its settings as JSON", &C::save},
        {"/load", "FILE", "Go on from such a file", &C::load},
        {"/set", "[NAME [VALUE]]", "Show or change settings; the VALUE default undoes that",
         &C::set},
        {"/help", "", "Show this", &C::help},
        {"/exit", "", "End the chat", &C::exit},
        {"/?", "", "", &C::help},
        {"/bye", "", "", &C::exit},
        {"/quit", "", "", &C::exit}};
    return all;
  }

  static std::vector<std::string> complete(const std::string& line) {
    std::vector<std::string> lines;
    if (line.starts_with("/set ")) {
      for (const std::string& name : ChatSettings::names()) lines.push_back("/set " + name + ' ');
    } else if (line.starts_with("/load ") || line.starts_with("/save ")) {
      const std::string start = line.substr(0, std::max(line.find(' '), line.rfind('/')) + 1);
      const std::string folder = start.substr(start.find(' ') + 1) + '.';
      for (const fs::path& file : entries_of(typed_path(folder))) {
        std::error_code ignored;
        const std::string name = file.filename().string();
        if (name.starts_with('.') && start == line) continue;
        lines.push_back(start + name + (fs::is_directory(file, ignored) ? "/" : ""));
      }
    } else if (line.starts_with('/')) {
      for (const Command& command : commands()) {
        if (command.help.empty()) continue;
        lines.push_back(std::string(command.name) + (command.operands.empty() ? "" : " "));
      }
    }
    return lines;
  }

  void obey(const ChatEntry& entry) {
    std::vector<std::string> names;
    for (const Command& command : commands()) {
      if (!command.help.empty()) names.emplace_back(command.name);
      if (command.name != entry.command) continue;
      if (command.operands.empty() && !entry.text.empty()) {
        fail("{} takes nothing after it. To send this as a message, type a space before it",
             command.name);
      }
      if (command.operands == "FILE" && entry.text.empty()) fail("{} needs a FILE", command.name);
      return (this->*command.function)(entry.text);
    }
    const std::string guess = did_you_mean(entry.command, names);
    fail("there is no command {}{} To send it as a message, type a space before it", entry.command,
         guess.empty() ? ". /help lists them." : guess);
  }

  /// The first call of the last answer that has no result yet.
  const ToolCall* open_call() const {
    std::size_t results = 0;
    for (auto message = messages_.rbegin(); message != messages_.rend(); ++message, ++results) {
      if (message->role == "tool") continue;
      return results < message->tool_calls.size() ? &message->tool_calls[results] : nullptr;
    }
    return nullptr;
  }

  void add_message(const std::string& text) {
    // A message whose answer failed is kept only for /regenerate. It may be what did not fit.
    if (unanswered_) forget_unanswered();
    const ToolCall* const call = open_call();
    Message message{"user", text};
    if (call != nullptr) message = {.role = "tool", .content = text, .tool_call_id = call->id};
    messages_.push_back(std::move(message));
    wants_answer_ = open_call() == nullptr;
  }

  void forget_unanswered() {
    if (messages_.back().role == "user") messages_.pop_back();
    unanswered_ = false;
  }

  /// Answers the last message that is not the assistant's. An old answer stays unless one comes.
  void answer() {
    exit_if_mapped_file_changed();
    std::vector<Message> asked(messages_.begin() + static_cast<std::ptrdiff_t>(dropped_),
                               messages_.end());
    const std::size_t held = asked.size();
    while (asked.back().role == "assistant") asked.pop_back();
    const Request& request = settings_.request();
    Chat chat(engine_, {.system = system_,
                        .history = asked,
                        .overflow = Overflow::drop_oldest,
                        .variables = request.render.variables,
                        .tools = request.tools});
    const InterruptWatcher ctrl_c(os::Interrupts::ctrl_c);
    Options options = options_;
    options.generate = request.options;
    options.generate.cancel = ctrl_c.token();
    Reply reply = chat.regenerate(options.generate);
    const Completion& completion = print_reply(reply, engine_, options);
    if (completion.finish != Finish::error) say(speed_line(completion, model_.info().context));
    const Status status = answer_status(completion, options);
    if (!status && completion.finish != Finish::cancelled) {
      note("drywood: " + status.error().message);
    }

    const std::vector<Message> history = unwrap(chat.history());
    const bool is_new = held == asked.size();
    unanswered_ = is_new && history.back().role != "assistant";
    if (history.back().role == "assistant") {
      if (!is_new && !completion.text.empty() && completion.text == messages_.back().content) {
        say("That is the same answer. For another, /set temperature 0.8 and /set seed -1");
      }
      messages_.resize(dropped_ + asked.size());
      messages_.push_back(history.back());
      note_dropped(asked.size() + 1 - history.size());
    } else if (unanswered_ && messages_.back().role == "tool") {
      // The result can be typed again.
      messages_.pop_back();
      unanswered_ = false;
    }
    ask_for_results();
    show_on_terminal("\n");
  }

  void ask_for_results() const {
    if (open_call() != nullptr) say("Type each call's result.");
  }

  void note_dropped(std::size_t count) {
    if (count == 0) return;
    dropped_ += count;
    say(format_text(
        "The context is full, so the model no longer sees the first {}. /save keeps all.",
        counted(dropped_, "message")));
  }

  void start_from(std::vector<Message> messages) {
    messages_ = std::move(messages);
    dropped_ = 0;
    unanswered_ = false;
    // What is saved from now on is another conversation.
    own_files_.clear();
  }

  // The commands.

  void clear(const std::string& /*text*/) {
    start_from({});
    say("The conversation starts anew.");
  }

  void system(const std::string& text) {
    if (!text.empty()) system_ = text == R"("")" ? "" : text;
    if (system_.empty()) return say("There is no system prompt but the model's own, if any.");
    say(text.empty() ? system_ : "The system prompt is set.");
  }

  void regenerate(const std::string& /*text*/) {
    const auto is_answer = [](const Message& message) { return message.role == "assistant"; };
    if (std::ranges::all_of(std::span(messages_).subspan(dropped_), is_answer)) {
      fail("there is no message to answer again");
    }
    if (open_call() != nullptr && messages_.back().role == "tool") {
      fail("type the results of the other calls first");
    }
    wants_answer_ = true;
  }

  /// The file is a request as `batch` and the server take it.
  void save(const std::string& text) {
    const fs::path path = typed_path(text);
    const fs::path file = fs::weakly_canonical(fs::absolute(path));
    if (fs::is_regular_file(file) && !own_files_.contains(file) &&
        std::exchange(about_to_replace_, file) != file) {
      fail("{} exists. To replace it, give the same command again", path.string());
    }
    std::vector<Message> all = messages_;
    if (unanswered_) all.pop_back();
    const std::size_t count = all.size();
    if (!system_.empty()) all.insert(all.begin(), {"system", system_});
    Json::Object members = settings_.members();
    members.emplace_back("messages", openai::write_value(all, {.name = "messages"}));
    write_private_file(path, Json(std::move(members)).dump_strict() + '\n');
    own_files_.insert(file);
    say(format_text("Saved {} in {}", counted(count, "message"), path.string()));
  }

  void load(const std::string& text) {
    const fs::path path = typed_path(text);
    Json json = parse_strict_json(read_text_file(path, max_json_bytes), path.string());
    const bool only_messages = json.get<Json::Array>() != nullptr;
    if (only_messages) json = Json().add("messages", std::move(json));
    const JsonField body(json, path.string());
    std::vector<Message> messages;
    openai::read_value(body["messages"], {.name = "messages"}, messages);
    std::string system;
    auto first = messages.begin();
    for (; first != messages.end() && first->role == "system"; ++first) {
      system += (system.empty() ? "" : "\n\n") + first->content;
    }
    messages.erase(messages.begin(), first);
    const fs::path file = fs::canonical(path);
    const std::string unused = only_messages ? "" : settings_.set_all(body);
    system_ = std::move(system);
    start_from(std::move(messages));
    // Saving to the file would drop what the chat has no use for, so that needs a warning.
    if (unused.empty()) own_files_.insert(file);
    say(format_text("Loaded {} from {}", counted(messages_.size(), "message"), path.string()));
    if (!unused.empty()) say("The chat does not use its " + unused);
    if (messages_.empty()) return;
    const Message& last = messages_.back();
    if (!last.content.empty()) say(last.role + ": " + last.content);
    for (const ToolCall& call : last.tool_calls) say(call_record(call).dump_strict());
    ask_for_results();
  }

  void set(const std::string& text) {
    const std::string name = text.substr(0, text.find_first_of(" \t\n="));
    std::string_view value = trimmed(std::string_view(text).substr(name.size()));
    // An equals sign may also be the value, or start it, as in `/set stop ==`.
    if (value.starts_with("= ") || (text.size() > name.size() && text[name.size()] == '=')) {
      value = trimmed(value.substr(1));
    }
    if (!value.empty()) settings_.set(name, std::string(value));
    show_on_terminal(settings_.describe(name), value.empty() ? Style::plain : Style::dim);
  }

  void help(const std::string& /*text*/) {
    std::string text;
    for (const Command& command : commands()) {
      if (command.help.empty()) continue;
      text += format_text("  {:<19} {}\n", format_text("{} {}", command.name, command.operands),
                          command.help);
    }
    show_on_terminal(text + '\n' + input_.help());
  }

  void exit(const std::string& /*text*/) { over_ = true; }

  const Engine& engine_;
  const Options& options_;
  Model model_;
  ChatSettings settings_;
  std::string system_;
  ChatInput input_;
  std::vector<Message> messages_;  ///< The whole conversation, without the system prompt.
  std::size_t dropped_ = 0;        ///< So many of them no longer fit the context.
  bool unanswered_ = false;        ///< The last is the user's, and its answer failed.
  std::set<fs::path> own_files_;   ///< They hold this conversation, so /save may replace them.
  fs::path about_to_replace_;      ///< The file that the last entry was warned of.
  bool wants_answer_ = false;
  bool over_ = false;
};

}  // namespace

void chat_on_terminal(const Engine& engine, const Options& options) {
  TerminalChat(engine, options).run();
}

}  // namespace drywood::cli
