#include "protocols/requests.hpp"

#include <map>

#include "base/file.hpp"
#include "base/hash.hpp"
#include "protocols/errors.hpp"
#include "protocols/field_values.hpp"

namespace drywood::openai {
namespace {

constexpr std::size_t max_stop_tokens = 1024;

constexpr std::array limit_keys{"max_tokens", "max_completion_tokens", "max_new_tokens",
                                "n_predict"};
constexpr std::array constraint_keys{"response_format", "json_schema", "regex", "choices",
                                     "grammar"};
/// Labels, and hints about caching or billing. They change no text, and are not kept.
constexpr std::array hint_keys{
    "user",         "metadata",         "safety_identifier",      "request_id",   "store",
    "service_tier", "prompt_cache_key", "prompt_cache_retention", "cache_prompt", "cache_control",
    "id_slot",      "keep_alive",       "timings_per_token",      "prediction"};

/// A feature of OpenAI's that drywood lacks, and the compact JSON that leaves it off.
struct MissingFeature {
  std::string_view key;
  std::string_view neutral;
  std::string_view also_neutral = neutral;
};

constexpr std::array missing_features{
    MissingFeature{"n", "1"},
    MissingFeature{"best_of", "1"},
    MissingFeature{"echo", "false"},
    MissingFeature{"suffix", R"("")"},
    MissingFeature{"tools", "[]"},
    MissingFeature{"functions", "[]"},
    MissingFeature{"tool_choice", R"("none")", R"("auto")"},
    MissingFeature{"function_call", R"("none")", R"("auto")"},
    MissingFeature{"parallel_tool_calls", "false", "true"},
    MissingFeature{"modalities", R"(["text"])"},
    MissingFeature{"verbosity", R"("medium")"},
};

bool in_scope(const RequestField& field, bool chat) {
  return field.scope == FieldScope::all ||
         field.scope == (chat ? FieldScope::chat : FieldScope::text);
}

/// A constraint has no key of its own, but one of `constraint_keys`.
bool has_own_key(const RequestField& field, bool chat) {
  return in_scope(field, chat) && field.name != "constraint";
}

/// By -1, llama-server and vLLM mean that there is no bound, or no fixed seed.
bool is_minus_one(const JsonField& json) { return json.number() == -1; }

void read_prompt(const JsonField& json, Request& request) {
  if (!json.is<Json::Array>()) {
    request.prompt = json.string();
    return;
  }
  const Json::Array& items = json.array();
  if (items.empty() || !(items[0].get<std::string>() || items[0].get<Json::Array>())) {
    return read_value(json, {.name = "prompt", .accepted = {0, INT32_MAX}}, request.tokens);
  }
  if (items.size() > 1) json.reject("send one prompt in each request; they are batched anyway");
  read_prompt(json.items()[0], request);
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
    if (field.name != key || !has_own_key(field, into.response.chat)) return;
    read_field(json, field, value);
    found = true;
  });
  return found;
}

/// The fields of the table whose JSON follows more than their type.
bool read_irregular_field(std::string_view key, const JsonField& json, CompletionRequest& into) {
  Request& request = into.request;
  GenerateOptions& options = request.options;
  const bool chat = into.response.chat;
  if (std::ranges::count(limit_keys, key) != 0) {
    if (is_minus_one(json)) return true;
    const std::size_t limit = json.integer(0, max_token_count);
    if (options.max_tokens.value_or(limit) != limit)
      json.reject("differs from the request's other limit");
    options.max_tokens = limit;
  } else if (key == "prompt" && !chat) {
    read_prompt(json, request);
  } else if (key == "chat_template_kwargs" && chat) {
    if (!json.object().empty()) request.render.variables = json.json().dump_strict();
  } else if (std::ranges::count(constraint_keys, key) != 0) {
    Constraint constraint;
    read_value(json, {.name = key}, constraint);
    if (constraint && options.constraint)
      json.reject("give only one of response_format, json_schema, regex, choices and grammar");
    if (constraint) options.constraint = std::move(constraint);
  } else if (key == "logprobs") {
    if (!chat) options.top_logprobs = json.integer(0, max_top_logprobs);
    into.response.logprobs = !chat || json.boolean();
  } else if (key == "seed" && json.number() < -1) {  // OpenAI's seeds are signed.
    options.sampling.seed = static_cast<std::uint64_t>(json.signed_integer(INT64_MIN, INT64_MAX));
  } else if (key == "top_p" && json.number() >= 0 && json.number() < 1e-9) {  // OpenAI takes 0.
    options.sampling.top_p = 1e-9F;
  } else {
    return false;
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
      if (option.json().dump() != "false") option.reject("not supported");
    }
  } else if (key == "return_tokens") {
    into.response.return_tokens = json.boolean();
  } else {
    return false;
  }
  return true;
}

void refuse_unless_neutral(const JsonField& body, const std::string& key, const JsonField& json,
                           bool chat) {
  const auto feature = std::ranges::find(missing_features, key, &MissingFeature::key);
  if (feature != missing_features.end()) {
    const std::string given = json.json().dump();
    if (given == feature->neutral || given == feature->also_neutral) return;
    throw ApiError(400, "unsupported",
                   format_text("{}: only {} is supported", json.where(), feature->neutral), key);
  }
  std::string keys;
  const Request any;
  for_each_request_field(any, [&](const RequestField& field, const auto& /*value*/) {
    if (has_own_key(field, chat)) keys.append(keys.empty() ? "" : ", ").append(field.name);
  });
  for (const char* name : constraint_keys) keys.append(", ").append(name);
  throw ApiError(
      400, "unsupported",
      format_text("{}: unknown key \"{}\"; the keys include {}", body.where(), key, keys), key);
}

/// A request's own limit replaces the default one, with all that the default implied.
void drop_default_limit(const JsonField& body, GenerateOptions& options) {
  if (!has_token_limit(body)) return;
  const bool unlimited = std::ranges::all_of(
      limit_keys, [&](const char* key) { return !body[key] || body[key].json().dump() == "-1"; });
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

class RequestWriter {
 public:
  RequestWriter(const Request& request, const RemoteModel& model)
      : request_(request),
        model_(model),
        dialect_(model.dialect),
        chat_(!request.messages.empty()) {}

  std::string write() {
    body_.add("model", write_value(model_.id, {.name = "model"}))
        .add("stream", true)
        .add("stream_options", Json::Object{{"include_usage", true}});
    std::vector<std::string> defaults;
    const Request plain;
    for_each_request_field(plain, [&](const RequestField& field, const auto& value) {
      defaults.push_back(write_value(value, field).dump());
    });
    auto unset = defaults.begin();
    for_each_request_field(request_, [&](const RequestField& field, const auto& value) {
      const std::string& when_unset = *unset++;
      if (!in_scope(field, chat_)) return;
      Json json = write_value(value, field);
      if (json.dump() != when_unset && is_forwarded(field)) add_field(field, std::move(json));
    });
    if (!request_.tokens.empty()) body_.add("prompt", request_.tokens);
    if (!chat_ && body_.find("max_tokens") == nullptr) body_.add("max_tokens", {});  // Or it is 16.
    add_dialect_fields();
    return body_.dump_strict();
  }

 private:
  bool is_forwarded(const RequestField& field) const {
    if (dialect_ == Dialect::drywood) return true;
    const std::string_view option = field.option.empty() ? field.name : field.option;
    // Other servers give no ids for the alternatives to a token.
    if (field.forwarding == Forwarding::refuse_others || field.name == "top_logprobs") {
      fail(ErrorCode::unsupported, "{}: only a drywood server can be given this", option);
    }
    if (field.forwarding == Forwarding::refuse_llama_cpp && dialect_ == Dialect::llama_cpp) {
      fail(ErrorCode::unsupported, "{}: llama.cpp's server has no such field", option);
    }
    return field.forwarding != Forwarding::omit_for_others && !is_idle(field.name);
  }

  /// Whether a field has no effect, so that a server which may reject it is better off without.
  bool is_idle(std::string_view name) const {
    const GenerateOptions& options = request_.options;
    const SamplingOptions& sampling = options.sampling;
    if (name == "stop") return static_cast<bool>(options.constraint);
    if (name.starts_with("dry_") && dialect_ != Dialect::llama_cpp) {
      if (sampling.dry_multiplier.value_or(0) == 0) return true;
      fail(ErrorCode::unsupported, "dry_multiplier: only drywood and llama.cpp's server have DRY");
    }
    return dialect_ == Dialect::openai &&
           ((name == "frequency_penalty" && sampling.frequency_penalty == 0.0F) ||
            (name == "presence_penalty" && sampling.presence_penalty == 0.0F));
  }

  void add_field(const RequestField& field, Json json) {
    const std::string_view name = field.name;
    const SamplingOptions& sampling = request_.options.sampling;
    if (name == "max_tokens") return add_limit(json);
    if (name == "logprobs") return add_logprobs();
    if (name == "constraint") return add_constraint(json.get<Json::Object>()->front());
    if (name == "chat_template_kwargs")
      json = parsed_object(request_.render.variables, "variables");
    if (name == "logit_bias" && (dialect_ == Dialect::openai || dialect_ == Dialect::vllm)) {
      json = mapped_biases();
    }
    if (name == "top_k" && sampling.top_k == 0U && dialect_ == Dialect::vllm) {
      json = -1;  // Older releases refuse 0.
    }
    if (name == "seed" && dialect_ != Dialect::drywood) {
      // Other servers take a signed number, of which llama.cpp reads 32 bits, and -1 is a random
      // seed. Sending its neighbour keeps the request repeatable.
      const std::uint64_t seed = sampling.seed.value_or(0);
      const std::uint64_t random = dialect_ == Dialect::llama_cpp ? UINT32_MAX : UINT64_MAX;
      json = static_cast<std::int64_t>((seed & random) == random ? seed - 1 : seed);
    }
    const bool renamed = dialect_ == Dialect::llama_cpp && !field.llama_cpp_name.empty();
    body_.add(renamed ? field.llama_cpp_name : name, std::move(json));
  }

  static Json parsed_object(std::string_view text, std::string_view name) {
    auto parsed = guard([&] { return parse_strict_json(text, name); });
    if (!parsed) fail(ErrorCode::invalid_argument, "{}", parsed.error().message);
    if (parsed->get<Json::Object>() == nullptr)
      fail(ErrorCode::invalid_argument, "{}: expected one JSON object", name);
    return *std::move(parsed);
  }

  // llama.cpp passes over the keywords of a schema that it lacks, and vLLM's releases each ignore
  // the others' fields for the remaining kinds.
  void add_constraint(const std::pair<std::string, Json>& member) {
    const Constraint& constraint = request_.options.constraint;
    const bool llama_cpp = dialect_ == Dialect::llama_cpp;
    if (dialect_ == Dialect::drywood || (llama_cpp && member.first == "grammar")) {
      body_.add(member.first, member.second);
    } else if (chat_ && constraint.kind() == Constraint::Kind::json_schema &&
               constraint.source() == any_object_schema) {
      body_.add("response_format", Json().add("type", "json_object"));
    } else if (chat_ && constraint.kind() == Constraint::Kind::json_schema && !llama_cpp) {
      const Json format = Json()
                              .add("name", "reply")
                              .add("strict", true)
                              .add("schema", parsed_object(constraint.source(), "json_schema"));
      body_.add("response_format", Json().add("type", "json_schema").add("json_schema", format));
    } else {
      fail(ErrorCode::unsupported, "{}: this server is not known to enforce it", member.first);
    }
  }

  Json mapped_biases() const {
    std::map<Token, float> sums;
    for (const LogitBias& entry : request_.options.logit_bias) sums[entry.token] += entry.bias;
    Json map;
    for (const auto& [token, bias] : sums) {
      if (bias != -INFINITY && !(std::abs(bias) <= max_mapped_bias))
        fail(ErrorCode::unsupported, "logit_bias: this server takes -100 to 100, found {}", bias);
      map.add(std::to_string(token), static_cast<double>(std::max(bias, -max_mapped_bias)));
    }
    return map;
  }

  void add_limit(const Json& limit) {
    // Such a limit stands for none, and other servers refuse one that is beyond their context.
    if (dialect_ != Dialect::drywood && request_.options.max_tokens >= max_token_count) return;
    const LimitFields fields =
        chat_ && dialect_ == Dialect::openai ? model_.limit_fields : LimitFields::max_tokens;
    if (fields != LimitFields::max_completion_tokens) body_.add("max_tokens", limit);
    if (fields != LimitFields::max_tokens) body_.add("max_completion_tokens", limit);
  }

  void add_logprobs() {
    if (dialect_ == Dialect::drywood) return;  // `return_tokens` brings them.
    if (chat_) body_.add("logprobs", true);
    // If no alternatives are asked for, llama.cpp leaves out the chosen token too.
    body_.add(chat_ ? "top_logprobs" : "logprobs", 1);
  }

  void add_dialect_fields() {
    // The model has been chosen, whatever a gateway's default class is.
    if (dialect_ == Dialect::drywood) body_.add("class", "core").add("return_tokens", true);
    // vLLM refuses to continue a message while it is to begin another, which is its default.
    if (dialect_ != Dialect::drywood && chat_ && request_.render.continue_final_message &&
        request_.render.add_generation_prompt) {
      body_.add("add_generation_prompt", false);
    }
    // Otherwise it would take a model's thinking out of the text.
    if (dialect_ == Dialect::llama_cpp && chat_) body_.add("reasoning_format", "none");
    // These keep one tenant from learning another's prompts by how fast the server's cache answers.
    const std::string& tenant = request_.options.tenant;
    if (tenant.empty()) return;
    if (dialect_ == Dialect::vllm) body_.add("cache_salt", to_hex(hash128(text_bytes(tenant))));
    if (dialect_ == Dialect::llama_cpp) body_.add("cache_prompt", false);
  }

  const Request& request_;
  const RemoteModel& model_;
  Dialect dialect_;
  bool chat_;
  Json body_;
};

}  // namespace

std::optional<RequestClass> request_class_named(std::string_view name) {
  if (name == "core") return RequestClass::core;
  // The second is how an answer spells its reason.
  if (name == "non-core" || name == "non_core") return RequestClass::non_core;
  if (name == "auto") return RequestClass::automatic;
  return std::nullopt;
}

bool has_token_limit(const JsonField& body) {
  return std::ranges::any_of(limit_keys,
                             [&](const char* key) { return static_cast<bool>(body[key]); });
}

void read_request(const JsonField& body, CompletionRequest& into, std::string_view own_key) {
  Request& request = into.request;
  const bool chat = into.response.chat;
  std::string current;
  try {
    drop_default_limit(body, request.options);
    const auto given = [&](const char* key) { return static_cast<bool>(body[key]); };
    if (std::ranges::any_of(constraint_keys, given)) request.options.constraint = {};
    for (const auto& [key, json] : body.members()) {
      current = key.substr(0, 100);
      const bool known =
          read_irregular_field(key, json, into) || read_table_field(key, json, into) ||
          read_delivery_field(key, json, into) || std::ranges::count(hint_keys, key) != 0 ||
          (!key.empty() && key == own_key);
      if (!known) refuse_unless_neutral(body, current, json, chat);
      check_stop_sizes(json, key, request.options);
    }
    current = chat ? "messages" : "prompt";
    if (request.messages.empty() && request.prompt.empty() && request.tokens.empty()) {
      body[current].reject(body[current] ? "is empty" : "is missing");
    }
  } catch (const ApiError&) {
    throw;
  } catch (const Failure& problem) {
    throw ApiError(400, "invalid_argument", problem.error().message.substr(0, 500), current);
  }
  into.route.stream = into.response.stream;
  // Alternatives that are asked for must show somewhere.
  if (request.options.top_logprobs != 0 && !into.response.return_tokens)
    into.response.logprobs = true;
  request.options.logprobs = into.response.logprobs || into.response.return_tokens;
}

std::string write_request(const Request& request, const RemoteModel& model) {
  check_one_input(request);
  if (request.options.process_logits)
    fail(ErrorCode::unsupported, "process_logits: a function cannot be sent to a server");
  resolve_sampling(request.options.sampling);
  return RequestWriter(request, model).write();
}

}  // namespace drywood::openai
