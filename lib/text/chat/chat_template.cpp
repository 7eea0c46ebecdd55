#include "drywood/chat_template.hpp"

#include "base/access.hpp"
#include "base/file.hpp"
#include "chat/chat_prompt.hpp"
#include "chat/rendering.hpp"
#include "format/file_diagnostics.hpp"
#include "format/gguf.hpp"

namespace drywood {
namespace {

ChatTemplate make_chat_template(ChatSource source, std::string_view name) {
  return Access::make<ChatTemplate>(
      std::make_shared<const detail::ChatTemplateImpl>(std::move(source), name));
}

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
  Rendering rendering(detail::ChatTemplateImpl::of(chat));
  rendering.set("add_generation_prompt", jinja::Value::of(false));
  rendering.add_variables(variables);
  return std::string(rendering.run(now).view().bytes);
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
  return render(messages, options, {});
}

Result<std::string> ChatTemplate::render(std::span<const Message> messages,
                                         const RenderOptions& options,
                                         std::span<const Tool> tools) const {
  return guard([&] { return render_chat(*this, messages, options, tools); });
}

Result<std::string> ChatTemplate::render_json(std::string_view variables) const {
  return guard([&] { return render_json_at(*this, variables, std::chrono::system_clock::now()); });
}

Result<std::vector<Token>> ChatTemplate::encode(const Tokenizer& tokenizer,
                                                std::span<const Message> messages,
                                                const RenderOptions& options) const {
  return encode(tokenizer, messages, options, {});
}

Result<std::vector<Token>> ChatTemplate::encode(const Tokenizer& tokenizer,
                                                std::span<const Message> messages,
                                                const RenderOptions& options,
                                                std::span<const Tool> tools) const {
  return guard([&] { return encode_chat(*this, tokenizer, messages, options, tools).tokens; });
}

Result<std::string_view> ChatTemplate::tool_syntax() const {
  return guard([&] { return detail::ChatTemplateImpl::of(*this).abilities().calls->name; });
}

}  // namespace drywood
