#include "text/chat_source.hpp"

#include <map>

#include "base/error.hpp"
#include "base/file.hpp"
#include "format/json.hpp"

namespace drywood {
namespace {

using SpecialSpellings = std::map<std::string, std::string>;

Json read_json_if_present(const std::filesystem::path& path) {
  return file_present(path) ? read_json_file(path) : Json();
}

// A token is its spelling, or an object that has it as "content". Null removes one.
void collect_spellings(const JsonField& owner, std::string_view suffix, SpecialSpellings& tokens) {
  if (!owner.is<Json::Object>()) return;
  for (const auto& [key, value] : owner.object()) {
    if (!key.ends_with(suffix)) continue;
    const Json* content = value.find("content");
    if (const auto* spelling = (content != nullptr ? *content : value).get<std::string>()) {
      tokens[key] = *spelling;
    } else if (value.is_null()) {
      tokens.erase(key);
    }
  }
}

// The template of this name in the key's list, where a plain string is the default one.
std::string template_in_config(const JsonField& key, std::string_view name) {
  if (!key.is<Json::Array>()) return name == "default" ? key.string_or("") : "";
  for (const JsonField& entry : key.items()) {
    if (entry["name"].string() == name) return entry["template"].string();
  }
  return {};
}

std::string template_in_file(const std::filesystem::path& path) {
  return file_present(path) ? read_text_file(path, max_json_bytes) : std::string();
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
  const std::filesystem::path config_path = folder / "tokenizer_config.json";
  const Json config_json = read_json_if_present(config_path);
  const JsonField config(config_json, display(config_path));

  SpecialSpellings tokens;
  collect_spellings(config, "_token", tokens);
  collect_spellings(config["extra_special_tokens"], "", tokens);
  // transformers reads the older file only for a config in the older style, and then it wins.
  if (!config["added_tokens_decoder"].present()) {
    const std::filesystem::path map_path = folder / "special_tokens_map.json";
    const Json map = read_json_if_present(map_path);
    collect_spellings(JsonField(map, display(map_path)), "_token", tokens);
  }

  const auto read = [&] {
    std::string plain = template_in_file(folder / "chat_template.jinja");
    std::string with_tools =
        template_in_file(folder / "additional_chat_templates" / "tool_use.jinja");
    if (plain.empty() && with_tools.empty()) {
      plain = template_in_config(config["chat_template"], "default");
      with_tools = template_in_config(config["chat_template"], "tool_use");
    }
    return choose_by_tools(std::move(plain), std::move(with_tools));
  };
  return {template_or_reason(read, display(folder / "")), {tokens.begin(), tokens.end()}};
}

}  // namespace drywood
