#include "drywood/chat_template.hpp"

#include <algorithm>
#include <array>

#include "base/access.hpp"
#include "base/file.hpp"
#include "format/json.hpp"
#include "format/mishap.hpp"
#include "jinja/template.hpp"
#include "text/chat_source.hpp"
#include "text/gguf_text.hpp"
#include "text/tokenizer_tables.hpp"

namespace drywood {

struct detail::ChatTemplateImpl {
  ChatTemplateImpl(ChatSource source, std::string_view name)
      : program(source.text, std::string(name)), special_tokens(std::move(source.special_tokens)) {}

  jinja::Template program;
  decltype(ChatSource::special_tokens) special_tokens;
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

// The variables of one rendering. Text from the caller is marked.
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
      turn.set("role", text(message.role, !is_standard_role(message.role)));
      turn.set("content", text(message.content, true));
      turns.push(std::move(turn));
    }
    add_reserved("messages", std::move(turns));
    add_reserved("add_generation_prompt", jinja::Value::of(options.add_generation_prompt));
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
      // The text is an argument, not a file.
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

  jinja::Value text(std::string_view bytes, bool marked) {
    jinja::Text result(budget_);
    result.append(bytes, marked);
    return result;
  }

  jinja::Value convert(const Json& json) {
    if (const auto* boolean = json.get<bool>()) return jinja::Value::of(*boolean);
    if (const auto* integer = json.get<std::int64_t>()) return jinja::Value::of(*integer);
    if (const auto* real = json.get<double>()) return jinja::Value::of(*real);
    if (const auto* string = json.get<std::string>()) return text(*string, true);
    if (const auto* array = json.get<Json::Array>()) {
      jinja::List items(budget_);
      for (const Json& item : *array) items.push(convert(item));
      return items;
    }
    if (const auto* object = json.get<Json::Object>()) {
      jinja::Dict members(budget_);
      for (const auto& [key, value] : *object) members.set(text(key, true), convert(value));
      return members;
    }
    return jinja::Value::none();
  }

  const detail::ChatTemplateImpl* impl_;
  jinja::Budget budget_;
  jinja::Dict variables_{budget_};
};

std::vector<TextRange> marked_ranges(jinja::TextView text) {
  std::vector<TextRange> ranges;
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (!text.marked(at)) continue;
    if (ranges.empty() || ranges.back().end != at) ranges.push_back({at, at});
    ++ranges.back().end;
  }
  return ranges;
}

}  // namespace

ChatTemplate compile_chat_template(const ChatSource& source, std::string_view name) {
  if (source.text.empty()) {
    fail(
        ErrorCode::not_found,
        "{}: there is no chat template. Use an instruct model, supply a template, or send raw text",
        name);
  }
  if (source.text.starts_with(unreadable_template)) {
    fail(ErrorCode::corrupt, "{}: the chat template could not be read: {}", name,
         display(source.text.substr(unreadable_template.size())));
  }
  // Before parsing, because a Git LFS pointer or a web page is a valid template.
  reject_known_mishap(source.text, name);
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
  return guard(
      [&] { return std::string(Rendering(*this).of_messages(messages, options).view().bytes); });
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
    return encode_protected(tokenizer, prompt.view().bytes, marked_ranges(prompt.view()));
  });
}

}  // namespace drywood
