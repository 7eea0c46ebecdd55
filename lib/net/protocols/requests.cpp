#include "protocols/requests.hpp"

#include "protocols/anthropic.hpp"
#include "protocols/errors.hpp"
#include "protocols/field_values.hpp"
#include "protocols/foreign_fields.hpp"
#include "protocols/responses.hpp"

namespace drywood::openai {
namespace {

constexpr std::size_t max_stop_tokens = 1024;
constexpr std::size_t max_ignored_fields = 32;

constexpr std::array constraint_keys{"response_format", "json_schema", "regex", "choices",
                                     "grammar"};
/// The members of a message that are read, and those that clients are known to send back.
constexpr std::string_view message_keys[]{"role",
                                          "content",
                                          "refusal",
                                          "audio",
                                          "images",
                                          "reasoning",
                                          "tool_calls",
                                          "tool_call_id",
                                          "function_call",
                                          "reasoning_content",
                                          "name",
                                          "id",
                                          "annotations",
                                          "cache_control",
                                          "reasoning_details",
                                          "parsed",
                                          "thinking_blocks",
                                          "provider_specific_fields"};

/// A constraint has no key of its own, but one of `constraint_keys`.
bool has_own_key(const RequestField& field, Api api) {
  return in_scope(field, api != Api::text) && field.name != "constraint";
}

/// By -1, llama-server and vLLM mean that there is no bound, or no fixed seed.
bool is_minus_one(const JsonField& json) { return json.number() == -1; }

bool is_one_prompt(const JsonField& json) {
  if (!json.is<Json::Array>() || json.array().empty()) return true;
  return json.array()[0].get<std::string>() == nullptr &&
         json.array()[0].get<Json::Array>() == nullptr;
}

void read_prompts(const JsonField& json, std::vector<Prompt>& prompts) {
  prompts.clear();
  for (const JsonField& item : is_one_prompt(json) ? std::vector{json} : json.items()) {
    Prompt& prompt = prompts.emplace_back();
    if (item.is<Json::Array>()) {
      read_value(item, {.name = "prompt", .accepted = {0, INT32_MAX}}, prompt.tokens);
    } else {
      prompt.text = item.string();
    }
    if (prompt.text.empty() && prompt.tokens.empty()) item.reject("is empty");
  }
}

template <class T>
void read_field(const JsonField& json, const RequestField& field, T& value) {
  read_value(json, field, value);
}

template <class T>
void read_field(const JsonField& json, const SamplingField& field, std::optional<T>& value) {
  if constexpr (std::is_unsigned_v<T>) {
    if (is_minus_one(json)) {
      value = field.neutral ? std::optional(static_cast<T>(*field.neutral)) : std::nullopt;
      return;
    }
  }
  read_value(json, field, value);
}

bool read_table_field(std::string_view key, const JsonField& json, CompletionRequest& into) {
  bool found = false;
  for_each_request_field(into.request, [&](const auto& field, auto& value) {
    if (field.name != key || !has_own_key(field, into.response.api)) return;
    read_field(json, field, value);
    found = true;
  });
  return found;
}

// The chat API has a function's name under "function", and the others have it beside the type.
void read_tool_choice(const JsonField& json, GenerateOptions& options) {
  const auto name_in = [](const JsonField& tool) {
    return (tool["function"] ? tool["function"] : tool)["name"].string();
  };
  const std::string type = json["type"].string_or("function");
  if (type == "function") {
    options.tool_choice = ToolChoice::required;
    options.allowed_tools = {name_in(json)};
    options.parallel_tool_calls = false;
    return;
  }
  if (type != "allowed_tools") json["type"].reject("expected function or allowed_tools");
  const JsonField allowed = json["allowed_tools"] ? json["allowed_tools"] : json;
  read_value(allowed["mode"], {.name = "mode"}, options.tool_choice);
  for (const JsonField& tool : allowed["tools"].items()) {
    if (tool["type"].string_or("function") == "function")
      options.allowed_tools.push_back(name_in(tool));
  }
  if (options.allowed_tools.empty()) options.tool_choice = ToolChoice::none;
}

// The effort is OpenAI's, and the switch and the limit are OpenRouter's.
void read_reasoning(const JsonField& json, CompletionRequest& into) {
  std::string& effort = into.request.render.reasoning_effort;
  for (const auto& [key, value] : json.members()) {
    if (key == "effort") {
      effort = value.string();
    } else if (key == "enabled") {
      if (!value.boolean() || !json["effort"]) effort = value.boolean() ? "medium" : "none";
    } else if (key == "max_tokens") {
      read_table_field("reasoning_budget", value, into);
    } else {
      note_ignored("reasoning." + std::string(key), into);
    }
  }
}

bool read_chat_field(std::string_view key, const JsonField& json, CompletionRequest& into) {
  Request& request = into.request;
  GenerateOptions& options = request.options;
  if (key == "messages") {
    read_table_field(key, json, into);
    for (const Json& message : json.array()) {
      for (const auto& [name, value] : *message.get<Json::Object>()) {
        if (std::ranges::count(message_keys, name) == 0) note_ignored("messages[]." + name, into);
      }
    }
  } else if (key == "chat_template_kwargs") {
    if (!json.object().empty()) request.render.variables = json.json().dump_strict();
  } else if (key == "tool_choice" || key == "function_call") {
    json.is<std::string>() ? read_value(json, {.name = key}, options.tool_choice)
                           : read_tool_choice(json, options);
  } else if (key == "parallel_tool_calls") {  // A choice of one function has switched it off.
    options.parallel_tool_calls = json.boolean() && options.parallel_tool_calls;
  } else if (key == "functions") {
    if (json.array().empty()) return true;
    read_table_field("tools", json, into);
    options.parallel_tool_calls = false;
    into.response.as_function_call = true;
  } else if (key == "reasoning") {
    read_reasoning(json, into);
  } else if (key == "reasoning_budget" && is_minus_one(json)) {
    options.reasoning_budget = max_token_count;
  } else {
    return false;
  }
  return true;
}

/// The fields of the table whose JSON follows more than their type.
bool read_irregular_field(std::string_view key, const JsonField& json, CompletionRequest& into) {
  GenerateOptions& options = into.request.options;
  const bool chat = into.response.api != Api::text;
  if (key == "max_tokens") {
    if (is_minus_one(json)) return true;
    const std::size_t limit = json.integer(0, max_token_count);
    if (options.max_tokens.value_or(limit) != limit)
      json.reject("differs from the request's other limit");
    options.max_tokens = limit;
  } else if (key == "prompt" && !chat) {
    read_prompts(json, into.response.prompts);
  } else if (std::ranges::count(constraint_keys, key) != 0) {
    Constraint constraint;
    read_value(json, {.name = key}, constraint);
    if (constraint && options.constraint)
      json.reject("give only one of response_format, json_schema, regex, choices and grammar");
    if (constraint) options.constraint = std::move(constraint);
  } else if (key == "structured_outputs") {  // vLLM's.
    for (const auto& [kind, value] : json.members()) {
      if (kind == "json_object" && value.boolean()) {
        const Json any_object = any_object_schema;
        read_irregular_field("json_schema", JsonField::of_message(any_object, value.where()), into);
      }
      const std::string_view name = kind == "json"     ? "json_schema"
                                    : kind == "choice" ? "choices"
                                                       : kind;
      if (std::ranges::count(constraint_keys, name) != 0) {
        read_irregular_field(name, value, into);
      } else if (kind != "json_object" && value.json().dump() != "false") {
        value.reject("not supported");
      }
    }
  } else if (key == "logprobs") {
    const bool counts = !chat && !json.is<bool>();
    if (counts) options.top_logprobs = json.integer(0, max_top_logprobs);
    into.response.logprobs = counts || json.boolean();
  } else if (key == "stop") {  // A form's empty field must not be an error.
    read_table_field(key, json, into);
    std::erase(options.stop, "");
  } else if (key == "seed" && json.number() < -1) {  // OpenAI's seeds are signed.
    options.sampling.seed = static_cast<std::uint64_t>(json.signed_integer(INT64_MIN, INT64_MAX));
  } else if (key == "top_p" && json.number() >= 0 && json.number() < 1e-9) {  // OpenAI takes 0.
    options.sampling.top_p = 1e-9F;
  } else {
    return chat && read_chat_field(key, json, into);
  }
  return true;
}

/// The fields that are not part of a `Request`.
bool read_delivery_field(std::string_view key, const JsonField& json, CompletionRequest& into) {
  if (key == "model") {
    into.route.model = json.string();
  } else if (key == "class") {
    const auto named = request_class_named(json.string());
    if (!named) json.reject("expected core, non-core or auto");
    into.route.request_class = *named;
  } else if (key == "stream") {
    into.response.stream = json.boolean();
  } else if (key == "stream_options") {
    into.response.include_usage = json["include_usage"].boolean_or(false);
    for (const auto& [name, option] : json.members()) {
      if (name == "include_usage" || name == "include_obfuscation") continue;
      note_ignored("stream_options." + std::string(name), into);
    }
  } else if (key == "return_tokens") {
    into.response.return_tokens = json.boolean();
  } else if (key == "n") {
    into.response.n = json.integer(1, max_choices);
  } else if (key == "echo") {
    into.response.echo = json.boolean();
  } else if (key == "cache_salt") {
    into.cache_salt = json.string();
  } else {
    return false;
  }
  return true;
}

bool any_field(const JsonField& body, const auto& test) {
  return std::ranges::any_of(body.members(), [&](const auto& member) {
    return test(usual_name(member.first), member.second);
  });
}

/// A request's own limit replaces the default one, with all that the default implied.
void drop_default_limit(const JsonField& body, GenerateOptions& options) {
  if (!has_token_limit(body)) return;
  const bool unlimited = !any_field(body, [](std::string_view key, const JsonField& json) {
    return key == "max_tokens" && json.json().dump() != "-1";
  });
  // The largest limit lifts a model's and an upstream's default too. A stuck reply must still end.
  options.max_tokens = unlimited ? std::optional(max_token_count) : std::nullopt;
  options.stop_on_repetition = unlimited ? std::optional(true) : std::nullopt;
}

void check_stop_sizes(const JsonField& json, std::string_view key, const GenerateOptions& options) {
  if (key == "stop_token_ids" && options.stop_tokens.size() > max_stop_tokens) {
    json.reject(format_text("more than {}", max_stop_tokens));
  }
  if (key != "stop") return;
  std::size_t bytes = 0;
  for (const std::string& stop : options.stop) bytes += stop.size();
  if (bytes > max_stop_bytes) json.reject(format_text("more than {} bytes in all", max_stop_bytes));
}

/// Settles what depends on several fields.
void settle_request(const JsonField& body, const GenerateOptions& defaults,
                    CompletionRequest& into) {
  Request& request = into.request;
  GenerateOptions& options = request.options;
  ResponseOptions& response = into.response;
  const bool says_constraint = any_field(body, [](std::string_view key, const JsonField& /*json*/) {
    return std::ranges::count(constraint_keys, key) != 0;
  });
  if (!options.constraint && !says_constraint) options.constraint = defaults.constraint;
  const bool wants_reasoning =
      !request.render.reasoning_effort.empty() && defaults.reasoning_budget == 0U;
  if (!options.reasoning_budget && !wants_reasoning)
    options.reasoning_budget = defaults.reasoning_budget;

  into.route.stream = response.stream;
  // Alternatives that are asked for must show somewhere.
  if (options.top_logprobs != 0 && !response.return_tokens) response.logprobs = true;
  options.logprobs = response.logprobs || response.return_tokens;
  if (response.api > Api::chat && (response.logprobs || response.n != 1)) {
    body.reject("only /v1/chat/completions and /v1/completions have n and logprobs");
  }
  if (response.echo && response.logprobs) {
    options.prompt_logprobs = max_token_count;
    // Evaluation harnesses ask for one token and cut the last entry off, so it must be there even
    // if it is a stop token.
    options.ignore_eos = options.ignore_eos || options.max_tokens == 1U;
  }
  if (response.prompts.empty()) return;
  request.prompt = response.prompts.front().text;
  request.tokens = response.prompts.front().tokens;
  if (!response.echo && response.prompts.size() == 1) response.prompts.clear();
}

/// The table's keys for that API, as a list for a message.
std::string usual_keys(Api api) {
  std::string keys;
  const Request any;
  for_each_request_field(any, [&](const RequestField& field, const auto& /*value*/) {
    if (has_own_key(field, api)) keys.append(keys.empty() ? "" : ", ").append(field.name);
  });
  for (const char* name : constraint_keys) keys.append(", ").append(name);
  return keys;
}

}  // namespace

std::optional<RequestClass> request_class_named(std::string_view name) {
  if (name == "core") return RequestClass::core;
  // The second is how an answer spells its reason.
  if (name == "non-core" || name == "non_core") return RequestClass::non_core;
  if (name == "auto") return RequestClass::automatic;
  return std::nullopt;
}

bool has_token_limit(const JsonField& body) {
  return any_field(
      body, [](std::string_view key, const JsonField& /*json*/) { return key == "max_tokens"; });
}

bool read_common_field(std::string_view key, const JsonField& json, CompletionRequest& into) {
  const bool known = read_irregular_field(key, json, into) || read_table_field(key, json, into) ||
                     read_delivery_field(key, json, into);
  check_stop_sizes(json, key, into.request.options);
  return known;
}

void note_ignored(std::string_view name, CompletionRequest& into) {
  std::vector<std::string>& ignored = into.response.ignored;
  name = name.substr(0, 100);
  if (ignored.size() < max_ignored_fields && std::ranges::count(ignored, name) == 0)
    ignored.emplace_back(name);
}

void read_request(const JsonField& body, CompletionRequest& into, std::string_view own_key) {
  const Api api = into.response.api;
  GenerateOptions& options = into.request.options;
  const GenerateOptions defaults{.constraint = std::exchange(options.constraint, {}),
                                 .reasoning_budget = std::exchange(options.reasoning_budget, {})};
  std::string current;
  try {
    drop_default_limit(body, options);
    refuse_missing_features(body, api != Api::text);
    for (const auto& [given, json] : body.members()) {
      current = given.substr(0, 100);
      const std::string_view key = usual_name(given);
      const bool known = (api == Api::responses && read_responses_field(key, json, into)) ||
                         (api == Api::messages && read_anthropic_field(key, json, into)) ||
                         read_common_field(key, json, into) || is_hint(key) ||
                         is_missing_feature(key) || (!key.empty() && key == own_key);
      if (known) continue;
      // On the wrong path, these would be dropped along with what they mean.
      if (api == Api::text && (key == "messages" || key == "tools" || key == "functions") &&
          json.json().dump() != "[]") {
        json.reject("only a chat can have them; use /v1/chat/completions");
      }
      if (key == "prompt") json.reject("a chat has messages; use /v1/completions");
      if (api != Api::text || json.json().dump() != "[]") note_ignored(given, into);
    }
    current = api == Api::text ? "prompt" : api == Api::responses ? "input" : "messages";
    if (into.request.messages.empty() && into.response.prompts.empty()) {
      body[current].reject(body[current] ? "is empty" : "is missing");
    }
    if (api == Api::responses) finish_responses_request(body, into);
    if (api == Api::messages) finish_anthropic_request(body, into);
    current.clear();
    settle_request(body, defaults, into);
  } catch (const ApiError&) {
    throw;
  } catch (const Failure& problem) {
    throw ApiError(400, "invalid_argument", problem.error().message.substr(0, 500), current);
  }
}

Api api_of(const JsonField& body) {
  const bool chat = static_cast<bool>(body["messages"]);
  if (chat == static_cast<bool>(body["prompt"]))
    body.reject(R"(expected exactly one of "prompt" and "messages")");
  return chat ? Api::chat : Api::text;
}

void read_single_request(const JsonField& body, CompletionRequest& into, std::string_view own_key) {
  read_request(body, into, own_key);
  const ResponseOptions& wanted = into.response;
  if (!wanted.ignored.empty()) {
    body.reject(format_text("unknown key \"{}\"; the keys include {}", wanted.ignored.front(),
                            usual_keys(wanted.api)));
  }
  if (wanted.n != 1) body["n"].reject("only 1 is supported; make a request for each reply");
  if (wanted.echo) body["echo"].reject("only false is supported; ask for prompt_logprobs");
  if (wanted.choices() != 1)
    body["prompt"].reject("make a request for each; they are batched anyway");
}

}  // namespace drywood::openai
