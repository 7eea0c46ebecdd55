#include "query.hpp"

#include <array>
#include <utility>

#include "api_error.hpp"
#include "failure.hpp"
#include "requests.hpp"

namespace drywood::cli {
namespace {

constexpr Json::Limits body_limits{.depth = 32, .values = 300'000};
constexpr std::size_t most_stops = 64;
constexpr std::size_t most_stop_tokens = 1024;

/// A feature of OpenAI's that drywood lacks, and the JSON that leaves it off.
struct Lacking {
  std::string_view field;
  std::string_view neutral;
  std::string_view also_neutral = neutral;
};

constexpr std::array lacking_features{
    Lacking{"n", "1"},
    Lacking{"best_of", "1"},
    Lacking{"echo", "false"},
    Lacking{"suffix", R"("")"},
    Lacking{"frequency_penalty", "0"},
    Lacking{"presence_penalty", "0"},
    Lacking{"logit_bias", "{}"},
    Lacking{"top_logprobs", "0"},
    Lacking{"tools", "[]"},
    Lacking{"functions", "[]"},
    Lacking{"tool_choice", R"("none")", R"("auto")"},
    Lacking{"function_call", R"("none")", R"("auto")"},
    Lacking{"parallel_tool_calls", "false", "true"},
    Lacking{"modalities", R"(["text"])"},
    Lacking{"response_format", R"({"type": "text"})"},
    Lacking{"verbosity", R"("medium")"},
};

std::optional<RequestClass> request_class_named(std::string_view name) {
  if (name == "core") return RequestClass::core;
  // The second is how an answer spells its reason.
  if (name == "non-core" || name == "non_core") return RequestClass::non_core;
  if (name == "auto") return RequestClass::automatic;
  return std::nullopt;
}

Message read_chat_message(const Json& item) {
  Message message = read_message(item);
  if (message.role != "system" && message.role != "user" && message.role != "assistant") {
    item.at("role").reject("expected system, developer, user or assistant");
  }
  return message;
}

int read_priority(const Json& field) {
  const auto priority = static_cast<double>(field.integer());
  return static_cast<int>(within(field, RealRange{INT32_MIN, INT32_MAX}, priority));
}

std::vector<Token> read_token_ids(const std::vector<Json>& items) {
  std::vector<Token> tokens;
  tokens.reserve(items.size());
  for (const Json& item : items) {
    tokens.push_back(static_cast<Token>(within(item, WholeRange{0, INT32_MAX}, item.whole())));
  }
  return tokens;
}

void read_prompt(const Json& prompt, Request& request) {
  if (!prompt.is_list()) {
    request.prompt = prompt.string();
    return;
  }
  const std::vector<Json> items = prompt.items();
  if (items.empty() || !(items[0].is_string() || items[0].is_list())) {
    request.tokens = read_token_ids(items);
    return;
  }
  if (items.size() > 1) prompt.reject("send one prompt in each request; they are batched anyway");
  read_prompt(items[0], request);
}

bool read_chat_field(const std::string& key, const Json& field, std::string_view body,
                     Query& query) {
  RenderOptions& render = query.request.render;
  if (key == "messages") {
    for (const Json& item : field.items())
      query.request.messages.push_back(read_chat_message(item));
  } else if (key == "logprobs") {
    query.form.logprobs = field.boolean();
  } else if (key == "add_generation_prompt") {
    render.add_generation_prompt = field.boolean();
  } else if (key == "chat_template_kwargs") {
    if (!field.keys().empty()) render.variables = member_text(body, key);
  } else if (key == "template_time") {
    const std::uint64_t seconds = within(field, WholeRange{0, 9'000'000'000}, field.whole());
    render.now = std::chrono::system_clock::time_point(std::chrono::seconds(seconds));
  } else {
    return false;
  }
  return true;
}

bool read_text_field(const std::string& key, const Json& field, Query& query) {
  if (key == "prompt") {
    read_prompt(field, query.request);
  } else if (key == "logprobs") {
    if (field.whole() != 0) field.reject("only 0 is supported: the chosen token, with no others");
    query.form.logprobs = true;
  } else {
    return false;
  }
  return true;
}

bool read_form_field(const std::string& key, const Json& field, Form& form) {
  if (key == "stream") {
    form.stream = field.boolean();
  } else if (key == "stream_options") {
    for (const auto& [name, option] : given_fields(field)) {
      if (name == "include_usage") {
        form.usage_event = option.boolean();
      } else if (name != "include_obfuscation" && !option.equals("false")) {
        option.reject("not supported");
      }
    }
  } else if (key == "return_tokens") {
    form.tokens = field.boolean();
  } else {
    return false;
  }
  return true;
}

bool read_route_field(const std::string& key, const Json& field, RouteOptions& route) {
  if (key == "model") {
    route.model = field.string();
  } else if (key == "class") {
    const auto named = request_class_named(field.string());
    if (!named) field.reject("expected core, non-core or auto");
    route.request_class = *named;
  } else {
    return false;
  }
  return true;
}

bool read_generation_field(const std::string& key, const Json& field, GenerateOptions& options) {
  if (key == "top_p" && field.number() >= 0 && field.number() < top_p_range.least) {
    options.sampling.top_p = static_cast<float>(top_p_range.least);
  } else if (key == "stop") {
    read_option(key, field, options);
    if (options.stop.size() > most_stops) field.reject(fmt::format("more than {}", most_stops));
  } else if (key == "stop_token_ids") {
    options.stop_tokens = read_token_ids(field.items());
    if (options.stop_tokens.size() > most_stop_tokens) {
      field.reject(fmt::format("more than {}", most_stop_tokens));
    }
  } else if (key == "stop_on_repetition") {
    options.stop_on_repetition = field.boolean();
  } else if (key == "ignore_eos") {
    options.ignore_eos = field.boolean();
  } else if (key == "priority") {
    options.priority = read_priority(field);
  } else if (key == "tenant_priority") {
    options.tenant_priority = read_priority(field);
  } else if (key == "timeout_ms") {
    options.deadline = Milliseconds(within(field, RealRange{0, 1e10}, field.number()));
  } else {
    return read_option(key, field, options);
  }
  return true;
}

void read_field(const std::string& key, const Json& field, std::string_view body, Query& query) {
  if ((query.form.chat ? read_chat_field(key, field, body, query)
                       : read_text_field(key, field, query)) ||
      read_form_field(key, field, query.form) || read_route_field(key, field, query.route) ||
      read_generation_field(key, field, query.request.options) || is_hint(key)) {
    return;
  }
  for (const Lacking& feature : lacking_features) {
    if (feature.field != key) continue;
    if (field.equals(feature.neutral) || field.equals(feature.also_neutral)) return;
    throw ApiError(400, "unsupported",
                   fmt::format("request: {}: only {} is supported", key, feature.neutral), key);
  }
  const std::string shown = key.substr(0, 100);
  throw ApiError(400, "unsupported", fmt::format("request: {}: not supported", shown), shown);
}

/// A limit that the client did not choose is no reason to let a reply go round in a cycle.
void set_default_limit(const Json& object, bool chat, GenerateOptions& options) {
  if (drop_default_limit(object, options)) return;
  if (options.max_tokens) {
    options.stop_on_repetition = true;
  } else if (!chat && !object.has("max_tokens")) {
    options.max_tokens = 16;  // OpenAI's default for raw text. An explicit null lifts it.
  }
}

}  // namespace

Query read_query(std::string_view body, bool chat, const ServeFlags& flags,
                 const GenerateOptions& defaults) {
  Query query{.request = {.options = defaults},
              .route = {.request_class = request_class_named(flags.default_class).value()},
              .form = {.chat = chat}};
  Request& request = query.request;
  std::string current;
  try {
    const Json object = Json::parse(body, "request", body_limits);
    set_default_limit(object, chat, request.options);
    for (const auto& [key, field] : given_fields(object)) {
      current = key.substr(0, 100);
      read_field(key, field, body, query);
    }
    current = chat ? "messages" : "prompt";
    if (request.messages.empty() && request.prompt.empty() && request.tokens.empty()) {
      object.at(current).reject("is empty");
    }
  } catch (const Failure& problem) {
    throw ApiError(400, "invalid_argument", std::string(problem.what()).substr(0, 500), current);
  }
  if (!flags.allow_priority && request.options.priority != 0) {
    request.options.tenant_priority = std::exchange(request.options.priority, 0);
  }
  query.route.stream = query.form.stream;
  request.options.logprobs = query.form.logprobs || query.form.tokens;
  return query;
}

}  // namespace drywood::cli
