#include "protocols/field_values.hpp"

namespace drywood::openai {
namespace {

constexpr std::pair<ToolChoice, std::string_view> tool_choices[]{
    {ToolChoice::automatic, "auto"},
    {ToolChoice::none, "none"},
    {ToolChoice::required, "required"}};

// The schema stands under "json_schema" for OpenAI's chat, and beside the type for the others.
Constraint read_response_format(const JsonField& json) {
  const std::string& type = json["type"].string();
  if (type == "text") return {};
  if (type != "json_schema" && type != "json_object")
    json["type"].reject("expected text, json_object or json_schema");
  if (json["schema"]) return Constraint::json_schema(read_schema(json["schema"]));
  if (type == "json_object") return Constraint::json_schema(std::string(any_object_schema));
  return Constraint::json_schema(read_schema(json["json_schema"]["schema"]));
}

// Go's clients write null for each keyword that they leave unset. The values of some keywords are
// data, in which null is meant.
Json without_null_keywords(const Json& schema, bool names_properties = false) {
  if (const auto* items = schema.get<Json::Array>()) {
    Json::Array kept;
    for (const Json& item : *items) kept.push_back(without_null_keywords(item));
    return kept;
  }
  const auto* const members = schema.get<Json::Object>();
  if (members == nullptr) return schema;
  Json::Object kept;
  for (const auto& [key, value] : *members) {
    const bool takes_null = !names_properties && (key == "const" || key == "default");
    const bool is_data = takes_null || (!names_properties && (key == "enum" || key == "examples"));
    if (value.is_null() && !takes_null) continue;
    kept.emplace_back(
        key,
        is_data ? value : without_null_keywords(value, !names_properties && key == "properties"));
  }
  return kept;
}

ToolCall read_call(const JsonField& id, const JsonField& function) {
  const JsonField arguments = function["arguments"];
  return {id.string_or(""), function["name"].string(),
          arguments.is<Json::Object>() ? arguments.json().dump_strict() : arguments.string_or("")};
}

}  // namespace

std::string read_content(const JsonField& content) {
  if (!content.is<Json::Array>()) return content.string_or("");
  std::string text;
  std::string_view separator;
  for (const JsonField& part : content.items()) {
    const std::string& type = part["type"].string();
    // The second is how Claude Code answers a search for tools.
    const char* key = type == "refusal"          ? "refusal"
                      : type == "tool_reference" ? "tool_name"
                                                 : "text";
    if (key == std::string_view("text") && !type.ends_with("text"))
      part.reject("only the type \"text\" is supported");
    text.append(std::exchange(separator, "\n")).append(part[key].string());
  }
  return text;
}

// A schema in a string is passed on as it is, so none of its numbers is rounded to a double.
std::string read_schema(const JsonField& json) {
  if (json.is<std::string>()) return json.string();
  if (!json.is<Json::Object>() && !json.is<bool>()) json.expected("a JSON Schema");
  return json.json().dump_strict();
}

// Clients send a message back with every member that their type for it has, most of them empty.
void read_value(const JsonField& json, const RequestField& /*field*/, Message& message) {
  const std::string& role = json["role"].string();
  message = {role == "developer" ? "system" : role == "function" ? "tool" : role};
  if (message.role != "assistant" && message.role != "tool" && !json["content"]) {
    json["content"].expected("a string");
  }
  message.content = read_content(json["content"]);
  if (message.content.empty()) message.content = json["refusal"].string_or("");
  for (const char* key : {"audio", "images"}) {
    if (json[key] && json[key].json().dump() != "[]") json[key].reject("only text is supported");
  }
  for (const char* key : {"reasoning", "reasoning_content"}) {
    if (json[key].is<std::string>() && !json[key].string().empty())
      message.reasoning = json[key].string();
  }
  message.tool_call_id = json["tool_call_id"].string_or("");
  if (json["tool_calls"]) {
    for (const JsonField& call : json["tool_calls"].items()) {
      message.tool_calls.push_back(read_call(call["id"], call["function"]));
    }
  }
  if (const JsonField call = json["function_call"]; call && !call.object().empty()) {
    message.tool_calls.push_back(read_call(call["id"], call));
  }
  if (!message.tool_calls.empty() && message.role != "assistant") {
    json.reject("only an assistant's message can have tool calls");
  }
}

Json write_value(const Message& message, const RequestField& field) {
  Json json = Json::Object{{"role", write_value(message.role, field)},
                           {"content", write_value(message.content, field)}};
  if (!message.reasoning.empty())
    json.add("reasoning_content", write_value(message.reasoning, field));
  if (!message.tool_calls.empty()) json.add("tool_calls", write_value(message.tool_calls, field));
  if (!message.tool_call_id.empty())
    json.add("tool_call_id", write_value(message.tool_call_id, field));
  return json;
}

Json write_value(const ToolCall& call, const RequestField& field) {
  const Json function = Json::Object{{"name", write_value(call.name, field)},
                                     {"arguments", write_value(call.arguments, field)}};
  return Json::Object{
      {"id", write_value(call.id, field)}, {"type", "function"}, {"function", function}};
}

void read_value(const JsonField& json, const RequestField& /*field*/, std::vector<Tool>& tools) {
  tools.clear();
  for (const JsonField& item : json.items()) {
    if (item["type"].string_or("function") != "function")
      item["type"].reject("expected \"function\"");
    tools.push_back(read_function(item["function"] ? item["function"] : item));
  }
}

Tool read_function(const JsonField& json) {
  // The second name is Anthropic's, and the third that of the Model Context Protocol.
  std::string schema;
  for (const char* key : {"parameters", "input_schema", "inputSchema"}) {
    if (!json[key]) continue;
    schema = json[key].is<Json::Object>() ? without_null_keywords(json[key].json()).dump_strict()
                                          : read_schema(json[key]);
  }
  return {json["name"].string(), json["description"].string_or(""), std::move(schema)};
}

Json write_value(const Tool& tool, const RequestField& field) {
  Json function = Json::Object{{"name", write_value(tool.name, field)},
                               {"description", write_value(tool.description, field)}};
  const std::string name = format_text("tools: the parameters of {}", quote(tool.name));
  function.add("parameters", parse_given_object(schema_of(tool), name));
  return Json().add("type", "function").add("function", std::move(function));
}

Json parse_given_object(std::string_view text, std::string_view name) {
  auto parsed = guard([&] { return parse_strict_json(text, name); });
  if (!parsed) fail(ErrorCode::invalid_argument, "{}", parsed.error().message);
  if (parsed->get<Json::Object>() == nullptr)
    fail(ErrorCode::invalid_argument, "{}: expected one JSON object", name);
  return *std::move(parsed);
}

void read_value(const JsonField& json, const RequestField& /*field*/, ToolChoice& choice) {
  for (const auto& [value, name] : tool_choices) {
    if (name != json.string()) continue;
    choice = value;
    return;
  }
  json.reject("expected auto, none, required or a function");
}

Json write_value(ToolChoice choice, const RequestField& /*field*/) {
  return tool_choices[static_cast<std::size_t>(choice)].second;
}

void read_value(const JsonField& json, const RequestField& field, Constraint& constraint) {
  if (field.name == "response_format") {
    constraint = read_response_format(json);
  } else if (field.name == "json_schema") {
    constraint = Constraint::json_schema(read_schema(json));
  } else if (field.name == "choices") {
    constraint = Constraint::choice(json.strings_or_none());
  } else if (json.string().empty()) {  // It is llama-server's default.
    constraint = {};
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
