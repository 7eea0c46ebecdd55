#include "chat/rendering.hpp"

#include "base/access.hpp"
#include "base/error.hpp"

namespace drywood {

detail::ChatTemplateImpl::ChatTemplateImpl(ChatSource source, std::string_view name)
    : program(source.text, std::string(name)),
      special_tokens(std::move(source.special_tokens)),
      control_tokens(std::move(source.control_tokens)),
      reasoning(find_reasoning_syntax(program.literals())) {}

const detail::ChatTemplateImpl& detail::ChatTemplateImpl::of(const ChatTemplate& chat) {
  const auto& impl = Access::impl(chat);
  if (!impl) fail(ErrorCode::invalid_argument, "this ChatTemplate has been moved from");
  return *impl;
}

const TemplateAbilities& detail::ChatTemplateImpl::abilities() const {
  const std::lock_guard lock(mutex_);
  if (!abilities_) abilities_ = probe_template(*this);
  return *abilities_;
}

Json parse_argument(std::string_view json, std::string_view name) {
  Result<Json> parsed = guard([&] { return parse_json(json, name); });
  if (parsed) return *std::move(parsed);
  Error error = parsed.error();
  if (error.code == ErrorCode::corrupt) error.code = ErrorCode::invalid_argument;
  throw Failure(std::move(error));
}

Rendering::Rendering(const detail::ChatTemplateImpl& chat) : chat_(chat) {
  for (const auto& [name, spelling] : chat.special_tokens) set(name, {budget_, spelling});
  set("tools", jinja::Value::none());
  set("documents", jinja::Value::none());
}

jinja::Value Rendering::text(std::string_view bytes, char mark) {
  jinja::Text result(budget_);
  result.append(bytes, mark);
  return result;
}

jinja::Value Rendering::convert(const Json& json) {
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

void Rendering::add_variables(std::string_view json) {
  const Json parsed = parse_argument(json, "variables");
  const auto* object = parsed.get<Json::Object>();
  if (object == nullptr) {
    fail(ErrorCode::invalid_argument, "variables: expected a JSON object, found {}", quote(json));
  }
  for (const auto& [name, value] : *object) set(name, convert(value));
}

void Rendering::add_reserved(std::string_view name, jinja::Value value) {
  if (const jinja::Value* old = variables_.find(name); old != nullptr && old->given()) {
    fail(ErrorCode::invalid_argument, "variables: {} has its own argument; leave it out",
         quote(name));
  }
  set(name, std::move(value));
}

jinja::Text Rendering::run(std::chrono::system_clock::time_point now) {
  return chat_.program.render(budget_, variables_, std::chrono::system_clock::to_time_t(now));
}

}  // namespace drywood
