#include "requests.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "failure.hpp"

namespace drywood::cli {
namespace {

constexpr RealRange arrival_range{0, 86'400'000};

constexpr std::array limit_keys{"max_tokens", "max_completion_tokens", "max_new_tokens",
                                "n_predict"};
constexpr std::array hint_keys{
    "user",         "metadata",         "safety_identifier",      "request_id",   "store",
    "service_tier", "prompt_cache_key", "prompt_cache_retention", "cache_prompt", "cache_control",
    "id_slot",      "keep_alive",       "timings_per_token",      "prediction"};
// Members of a message or a part that are no part of its text.
constexpr std::array remark_keys{"name",
                                 "id",
                                 "reasoning",
                                 "reasoning_content",
                                 "reasoning_details",
                                 "thinking_blocks",
                                 "annotations",
                                 "cache_control",
                                 "provider_specific_fields"};
constexpr std::array line_keys{"prompt", "messages", "max_tokens", "temperature",
                               "top_k",  "top_p",    "min_p",      "repetition_penalty",
                               "seed",   "stop",     "at_ms"};

template <class Names>
bool is_among(const Names& names, std::string_view key) {
  return std::find(names.begin(), names.end(), key) != names.end();
}

void require_line_keys(const Json& line) {
  for (const std::string& key : line.keys()) {
    if (is_among(line_keys, key) || is_among(limit_keys, key) || is_hint(key)) continue;
    line.reject(
        fmt::format("unknown key \"{:.100}\"; the keys are {}", key, fmt::join(line_keys, ", ")));
  }
}

/// Clients send back a message with all the members that their type for it has, most of them empty.
void require_only_text(const Json& object, std::string_view kind_key, std::string_view text_key) {
  for (const auto& [key, field] : given_fields(object)) {
    if (key == kind_key || key == text_key || is_among(remark_keys, key)) continue;
    if (field.equals("[]") || field.equals("{}") || field.equals(R"("")")) continue;
    field.reject("not supported");
  }
}

std::string read_content(const Json& content) {
  if (!content.is_list()) return content.string();
  std::string text;
  std::string_view separator;
  for (const Json& part : content.items()) {
    if (part.at("type").string() != "text") part.reject("only the type \"text\" is supported");
    require_only_text(part, "type", "text");
    text.append(std::exchange(separator, "\n")).append(part.at("text").string());
  }
  return text;
}

/// Nothing for -1, by which llama-server and vLLM mean that there is no bound.
std::optional<std::size_t> read_bound(const Json& field) {
  if (field.number() == -1) return std::nullopt;
  return within(field, token_count_range, field.whole());
}

void read_limit(const Json& field, std::optional<std::size_t>& limit) {
  const auto given = read_bound(field);
  if (!given) return;
  if (limit && limit != given) field.reject("differs from the request's other limit");
  limit = given;
}

/// -1 asks for a fresh one. OpenAI's seeds are signed, so other negative numbers are seeds.
std::optional<std::uint64_t> read_seed(const Json& field) {
  if (field.number() == -1) return std::nullopt;
  return field.number() < 0 ? static_cast<std::uint64_t>(field.integer()) : field.whole();
}

std::vector<std::string> read_stops(const Json& field) {
  std::vector<std::string> stops;
  std::size_t bytes = 0;
  for (const Json& text : field.is_string() ? std::vector{field} : field.items()) {
    bytes += stops.emplace_back(text.string()).size();
    if (bytes > max_stop_bytes) {
      field.reject(fmt::format("more than {} bytes in all", max_stop_bytes));
    }
  }
  return stops;
}

}  // namespace

void read_job(const Json& line, Job& job) {
  require_line_keys(line);
  const auto prompt = line.find("prompt");
  const auto messages = line.find("messages");
  if (prompt.has_value() == messages.has_value()) {
    line.reject("expected exactly one of \"prompt\" and \"messages\"");
  }
  if (prompt) job.request.prompt = prompt->string();
  for (const Json& message : messages ? messages->items() : std::vector<Json>()) {
    job.request.messages.push_back(read_message(message));
  }
  if (job.request.prompt.empty() && job.request.messages.empty())
    line.reject("the prompt is empty");
  // What the line leaves out stays as the flags set it.
  drop_default_limit(line, job.request.options);
  for (const auto& [key, field] : given_fields(line)) read_option(key, field, job.request.options);
  if (const auto at = line.find("at_ms")) {
    job.arrival = Milliseconds(within(*at, arrival_range, at->number()));
  }
}

std::vector<std::pair<std::string, Json>> given_fields(const Json& object) {
  std::vector<std::pair<std::string, Json>> fields;
  for (const std::string& key : object.keys()) {
    if (auto field = object.find(key)) fields.emplace_back(key, *std::move(field));
  }
  return fields;
}

bool is_hint(std::string_view key) { return is_among(hint_keys, key); }

Message read_message(const Json& message) {
  const std::string role = message.at("role").string();
  require_only_text(message, "role", "content");
  // A reply that was all reasoning comes back with no content.
  if (role == "assistant" && !message.find("content")) return {role, ""};
  return {role == "developer" ? "system" : role, read_content(message.at("content"))};
}

bool drop_default_limit(const Json& request, GenerateOptions& options) {
  bool given = false;
  bool unlimited = true;
  for (const char* key : limit_keys) {
    const auto field = request.find(key);
    given = given || field.has_value();
    if (field && !field->equals("-1")) unlimited = false;
  }
  if (!given) return false;
  // The largest limit lifts a model's and an upstream's default too. A stuck reply must still end.
  options.max_tokens = unlimited ? std::optional<std::size_t>(most_tokens) : std::nullopt;
  options.stop_on_repetition = unlimited ? std::optional(true) : std::nullopt;
  return true;
}

bool read_option(std::string_view key, const Json& field, GenerateOptions& options) {
  const auto real = [&](RealRange range) {
    return static_cast<float>(within(field, range, field.number()));
  };
  SamplingOptions& sampling = options.sampling;
  if (is_among(limit_keys, key)) {
    read_limit(field, options.max_tokens);
  } else if (key == "top_k") {
    sampling.top_k = read_bound(field).value_or(0);
  } else if (key == "seed") {
    sampling.seed = read_seed(field);
  } else if (key == "temperature") {
    sampling.temperature = real(temperature_range);
  } else if (key == "top_p") {
    sampling.top_p = real(top_p_range);
  } else if (key == "min_p") {
    sampling.min_p = real(min_p_range);
  } else if (key == "repetition_penalty") {
    sampling.repetition_penalty = real(penalty_range);
  } else if (key == "stop") {
    options.stop = read_stops(field);
  } else {
    return false;
  }
  return true;
}

}  // namespace drywood::cli
