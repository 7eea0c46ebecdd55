#include "protocols/field_values.hpp"

namespace drywood::openai {
namespace {

/// A schema in a string is passed on as it is, so none of its numbers is rounded to a double.
Constraint read_schema(const JsonField& json) {
  if (json.is<std::string>()) return Constraint::json_schema(json.string());
  if (!json.is<Json::Object>() && !json.is<bool>()) json.expected("a JSON Schema");
  return Constraint::json_schema(json.json().dump_strict());
}

void require_keys(const JsonField& object, std::initializer_list<std::string_view> known) {
  for (const auto& [key, member] : object.members()) {
    if (std::ranges::count(known, key) == 0) member.reject("not supported");
  }
}

Constraint read_response_format(const JsonField& json) {
  const std::string& type = json["type"].string();
  if (type == "json_schema") {
    require_keys(json, {"type", "json_schema"});
    require_keys(json["json_schema"], {"name", "description", "strict", "schema"});
    return read_schema(json["json_schema"]["schema"]);
  }
  if (type != "text" && type != "json_object")
    json["type"].reject("expected text, json_object or json_schema");
  require_keys(json, {"type"});
  return type == "text" ? Constraint() : Constraint::json_schema(std::string(any_object_schema));
}

}  // namespace

void read_value(const JsonField& json, const RequestField& field, Constraint& constraint) {
  if (field.name == "response_format") {
    constraint = read_response_format(json);
  } else if (field.name == "json_schema") {
    constraint = read_schema(json);
  } else if (field.name == "choices") {
    constraint = Constraint::choice(json.strings_or_none());
  } else {
    constraint = field.name == "regex" ? Constraint::regex(json.string())
                                       : Constraint::grammar(json.string());
  }
}

Json write_value(const Constraint& constraint, const RequestField& field) {
  const auto source = [&] { return write_value(std::string(constraint.source()), field); };
  switch (constraint.kind()) {
    case Constraint::Kind::none: break;
    case Constraint::Kind::choice: {
      const std::vector<std::string> texts(constraint.choices().begin(),
                                           constraint.choices().end());
      return Json().add("choices", write_value(texts, field));
    }
    case Constraint::Kind::regex: return Json().add("regex", source());
    case Constraint::Kind::grammar: return Json().add("grammar", source());
    case Constraint::Kind::json: return Json().add("json_schema", "{}");
    case Constraint::Kind::json_schema: return Json().add("json_schema", source());
  }
  return {};
}

}  // namespace drywood::openai
