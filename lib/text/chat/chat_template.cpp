#include "drywood/chat_template.hpp"

#include <algorithm>
#include <array>
#include <set>

#include "base/access.hpp"
#include "base/file.hpp"
#include "chat/chat_source.hpp"
#include "format/file_diagnostics.hpp"
#include "format/gguf.hpp"
#include "format/json.hpp"
#include "jinja/template.hpp"
#include "tokenizer/tokenizer_tables.hpp"
#include "tokenizer/unicode.hpp"

namespace drywood {

struct detail::ChatTemplateImpl {
  ChatTemplateImpl(ChatSource source, std::string_view name)
      : program(source.text, std::string(name)),
        special_tokens(std::move(source.special_tokens)),
        control_tokens(std::move(source.control_tokens)) {}

  jinja::Template program;
  decltype(ChatSource::special_tokens) special_tokens;
  std::vector<std::string> control_tokens;
};

namespace {

ChatTemplate make_chat_template(ChatSource source, std::string_view name) {
  return Access::make<ChatTemplate>(
      std::make_shared<const detail::ChatTemplateImpl>(std::move(source), name));
}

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
  return trusted ? MarkedText::plain : MarkedText::untrusted;
}

// It is appended to a message that is to be continued, to find that message's end in the prompt.
// As in transformers, its space tells whether the template trims the message.
constexpr std::string_view end_tag = "DRYWOOD_END_OF_MESSAGE ";

// Sets up the variables of one rendering and runs it. Text from the caller is marked, so that the
// tokenizer can tell it from the template's own.
class Rendering {
 public:
  explicit Rendering(const ChatTemplate& chat) : impl_(Access::impl(chat).get()) {
    if (impl_ == nullptr)
      fail(ErrorCode::invalid_argument, "this ChatTemplate has been moved from");
    for (const auto& [name, spelling] : impl_->special_tokens) {
      variables_.set(name, {budget_, spelling});
    }
    variables_.set("tools", jinja::Value::none());
    variables_.set("documents", jinja::Value::none());
  }

  jinja::Text of_json(std::string_view variables, std::chrono::system_clock::time_point now) {
    variables_.set("add_generation_prompt", jinja::Value::of(false));
    add_variables(variables);
    return run(now);
  }

  jinja::Text of_messages(std::span<const Message> messages, const RenderOptions& options) {
    if (!options.variables.empty()) add_variables(options.variables);
    jinja::List turns(budget_);
    for (const Message& message : messages) {
      jinja::Dict turn(budget_);
      turn.set("role",
               text(message.role, is_standard_role(message.role) ? '\0' : MarkedText::untrusted));
      const bool tagged = options.continue_final_message && &message == &messages.back();
      const char mark = content_mark(message.role);
      turn.set("content", tagged ? text(message.content + std::string(end_tag), mark)
                                 : text(message.content, mark));
      turns.push(std::move(turn));
    }
    add_reserved("messages", std::move(turns));
    add_reserved("add_generation_prompt", jinja::Value::of(options.add_generation_prompt &&
                                                           !options.continue_final_message));
    return run(options.now.value_or(std::chrono::system_clock::now()));
  }

 private:
  jinja::Text run(std::chrono::system_clock::time_point now) {
    return impl_->program.render(budget_, variables_, std::chrono::system_clock::to_time_t(now));
  }

  void add_reserved(std::string_view name, jinja::Value value) {
    if (variables_.find(name) != nullptr) {
      fail(ErrorCode::invalid_argument, "variables: {} has its own argument; leave it out",
           quote(name));
    }
    variables_.set(name, std::move(value));
  }

  void add_variables(std::string_view json) {
    const Result<Json> parsed = guard([&] { return parse_json(json, "variables"); });
    if (!parsed) {
      // The JSON is an argument rather than a file, so bad JSON is the caller's mistake.
      Error error = parsed.error();
      if (error.code == ErrorCode::corrupt) error.code = ErrorCode::invalid_argument;
      throw Failure(std::move(error));
    }
    const auto* object = parsed->get<Json::Object>();
    if (object == nullptr) {
      fail(ErrorCode::invalid_argument, "variables: expected a JSON object, found {}", quote(json));
    }
    for (const auto& [name, value] : *object) variables_.set(name, convert(value));
  }

  jinja::Value text(std::string_view bytes, char mark = MarkedText::untrusted) {
    jinja::Text result(budget_);
    result.append(bytes, mark);
    return result;
  }

  jinja::Value convert(const Json& json) {
    if (const auto* boolean = json.get<bool>()) return jinja::Value::of(*boolean);
    if (const auto* integer = json.get<std::int64_t>()) return jinja::Value::of(*integer);
    if (const auto* real = json.get<double>()) return jinja::Value::of(*real);
    if (const auto* string = json.get<std::string>()) return text(*string);
    if (const auto* array = json.get<Json::Array>()) {
      jinja::List items(budget_);
      for (const Json& item : *array) items.push(convert(item));
      return items;
    }
    if (const auto* object = json.get<Json::Object>()) {
      jinja::Dict members(budget_);
      for (const auto& [key, value] : *object) members.set(text(key), convert(value));
      return members;
    }
    return jinja::Value::none();
  }

  const detail::ChatTemplateImpl* impl_;
  jinja::Budget budget_;
  jinja::Dict variables_{budget_};
};

MarkedText marked_text(const jinja::Text& text) {
  const jinja::TextView view = text.view();
  return {view.bytes, {view.marks, view.marks == nullptr ? 0 : view.size()}};
}

MarkedText prompt_of(const jinja::Text& rendered, const RenderOptions& options) {
  const MarkedText all = marked_text(rendered);
  if (!options.continue_final_message) return all;
  std::size_t end = all.bytes.rfind(end_tag.substr(0, end_tag.size() - 1));
  if (end == std::string_view::npos) {
    fail(ErrorCode::invalid_argument,
         "continue_final_message: the chat template does not write the last message");
  }
  if (!all.bytes.substr(end).starts_with(end_tag)) {
    end = all.bytes.substr(0, end).find_last_not_of(" \t\r\n") + 1;
  }
  return all.slice(0, end);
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

// All text that a template is known to write. It is built only if a message spells an added token,
// which few do.
class TemplateOutput {
 public:
  TemplateOutput(const ChatTemplate& chat, const RenderOptions& options, MarkedText prompt) {
    const detail::ChatTemplateImpl& impl = *Access::impl(chat);
    pieces_.insert(impl.program.literals());
    pieces_.insert(impl.control_tokens.begin(), impl.control_tokens.end());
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
        Rendering rendering(chat);
        add_unmarked(marked_text(rendering.of_messages(messages, options)));
      } catch (const Failure& failure) {
        if (is_system_failure(failure.error())) throw;
      }
    }
  }

  bool contains(std::string_view spelling) const {
    return std::ranges::any_of(pieces_, [&](const std::string& piece) {
      return piece.find(spelling) != std::string::npos;
    });
  }

 private:
  void add_unmarked(MarkedText text) {
    if (text.marks.empty()) pieces_.emplace(text.bytes);
    for (std::size_t at = 0; (at = text.marks.find('\0', at)) != std::string_view::npos;) {
      const std::size_t end = std::min(text.marks.find_first_not_of('\0', at), text.marks.size());
      pieces_.emplace(text.bytes.substr(at, end - at));
      at = end;
    }
  }

  std::set<std::string> pieces_;
};

}  // namespace

ChatTemplate compile_chat_template(const ChatSource& source, std::string_view name) {
  if (source.text.empty()) {
    fail(
        ErrorCode::not_found,
        "{}: there is no chat template. Use an instruct model, send raw text, or supply a template "
        "with --chat-template (in the library, `ModelOptions::chat_template`)",
        name);
  }
  if (source.text.starts_with(unreadable_template)) {
    fail(ErrorCode::corrupt, "{}: the chat template could not be read: {}", name,
         display(source.text.substr(unreadable_template.size())));
  }
  // This check comes before parsing, because a Git LFS pointer or a web page is a valid template.
  reject_wrong_file(source.text, name);
  return make_chat_template(source, format_text("{} (chat template)", name));
}

std::string render_json_at(const ChatTemplate& chat, std::string_view variables,
                           std::chrono::system_clock::time_point now) {
  return std::string(Rendering(chat).of_json(variables, now).view().bytes);
}

ChatTemplate::ChatTemplate(std::shared_ptr<const detail::ChatTemplateImpl> impl) noexcept
    : impl_(std::move(impl)) {}

Result<ChatTemplate> ChatTemplate::open(const std::filesystem::path& path) {
  return guard([&] {
    std::error_code ignored;
    if (std::filesystem::is_directory(path, ignored)) {
      return compile_chat_template(read_chat_source(path), display(path));
    }
    if (is_gguf(path)) {
      return compile_chat_template(read_gguf_chat_source(open_gguf(path, true)), display(path));
    }
    if (path.extension() == ".dw") {
      fail(ErrorCode::invalid_argument,
           "{}: a .dw file's template comes from `Model::chat_template`", display(path));
    }
    if (path.extension() == ".json") {
      fail(ErrorCode::invalid_argument, "{}: expected a Jinja file, found JSON. Pass its folder",
           display(path));
    }
    return compile_chat_template({read_text_file(path, jinja::max_source_bytes), {}},
                                 display(path));
  });
}

Result<ChatTemplate> ChatTemplate::parse(std::string_view source) {
  return guard([&] { return make_chat_template({std::string(source), {}}, "chat template"); });
}

Result<std::string> ChatTemplate::render(std::span<const Message> messages,
                                         const RenderOptions& options) const {
  return guard([&] {
    return std::string(prompt_of(Rendering(*this).of_messages(messages, options), options).bytes);
  });
}

Result<std::string> ChatTemplate::render_json(std::string_view variables) const {
  return guard([&] { return render_json_at(*this, variables, std::chrono::system_clock::now()); });
}

Result<std::vector<Token>> ChatTemplate::encode(const Tokenizer& tokenizer,
                                                std::span<const Message> messages,
                                                const RenderOptions& options) const {
  return guard([&] {
    Rendering rendering(*this);
    const jinja::Text prompt = rendering.of_messages(messages, options);
    std::optional<TemplateOutput> output;
    return encode_protected(tokenizer, prompt_of(prompt, options), [&](std::string_view spelling) {
      if (is_blank(spelling)) return false;
      if (!output) output.emplace(*this, options, marked_text(prompt));
      return output->contains(spelling);
    });
  });
}

}  // namespace drywood
