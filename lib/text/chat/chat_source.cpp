#include "chat/chat_source.hpp"

#include <map>

#include <array>

#include "base/error.hpp"
#include "base/file.hpp"
#include "format/json.hpp"
#include "tokenizer/gguf_vocabulary.hpp"
#include "tokenizer/tokenizer_config.hpp"

namespace drywood {
namespace {

// The key holds the default template, a list of named ones, or an object with names as its keys.
std::string template_in_config(const JsonField& key, std::string_view name) {
  if (key.is<Json::Object>()) return key[name].string_or("");
  if (!key.is<Json::Array>()) return name == "default" ? key.string_or("") : "";
  for (const JsonField& entry : key.items()) {
    if (entry["name"].string() == name) return entry["template"].string();
  }
  return {};
}

std::string templates_in_config(const JsonField& key) {
  return choose_by_tools(template_in_config(key, "default"), template_in_config(key, "tool_use"));
}

std::string template_in_file(const std::filesystem::path& path) {
  return file_present(path) ? read_text_file(path, max_json_bytes) : std::string();
}

// The tokenizer's files are tried first. The processor's files matter for models that also take
// images.
std::string find_template(const std::filesystem::path& folder, const TokenizerConfig& config) {
  const std::filesystem::path named = folder / "additional_chat_templates";
  std::string text = template_in_file(named / "default.jinja");
  if (text.empty()) text = template_in_file(folder / "chat_template.jinja");
  text = choose_by_tools(std::move(text), template_in_file(named / "tool_use.jinja"));
  if (text.empty()) text = templates_in_config(config["chat_template"]);
  for (const char* file : {"processor_config.json", "chat_template.json"}) {
    if (!text.empty()) break;
    const Json json = read_json_if_present(folder / file);
    text = templates_in_config(JsonField(json, display(folder / file))["chat_template"]);
  }
  return text;
}

}  // namespace

std::string choose_by_tools(std::string plain, std::string with_tools) {
  if (with_tools.empty()) return plain;
  if (plain.empty()) plain = "{{ raise_exception('this model has a template only for tool use') }}";
  for (std::string* text : {&plain, &with_tools}) {
    if (text->ends_with('\n')) text->pop_back();
    if (text->ends_with('\r')) text->pop_back();
  }
  return "{% if tools is none %}\n" + plain + "{%+ else %}\n" + with_tools + "{%+ endif %}";
}

std::string template_or_reason(const std::function<std::string()>& read, std::string_view place) {
  try {
    return read();
  } catch (const Failure& failure) {
    if (is_system_failure(failure.error())) throw;
    std::string_view reason = failure.error().message;
    if (reason.starts_with(place)) reason.remove_prefix(place.size());
    return std::string(unreadable_template).append(reason);
  }
}

ChatSource read_chat_source(const std::filesystem::path& folder) {
  const TokenizerConfig config(folder);
  const std::map<std::string, std::string> tokens = config.named_spellings();
  return {template_or_reason([&] { return find_template(folder, config); }, display(folder / "")),
          {tokens.begin(), tokens.end()},
          config["chat_control_tokens"].strings_or_none()};
}

ChatSource read_gguf_chat_source(const Gguf& file) {
  constexpr std::array<std::pair<const char*, const char*>, 4> variables{
      {{"bos", "bos_token"},
       {"eos", "eos_token"},
       {"padding", "pad_token"},
       {"unknown", "unk_token"}}};
  const GgufVocabulary vocabulary(file);
  ChatSource source;
  const auto read = [&] {
    return choose_by_tools(file["tokenizer.chat_template"].string_or(""),
                           file["tokenizer.chat_template.tool_use"].string_or(""));
  };
  source.text = template_or_reason(read, file.name + ": ");
  for (const auto& [role, variable] : variables) {
    if (const std::optional<Token> id = vocabulary.named(role)) {
      source.special_tokens.emplace_back(variable,
                                         vocabulary.spelling(static_cast<std::size_t>(*id)));
    }
  }
  return source;
}

}  // namespace drywood
