#include "requests.hpp"

#include <algorithm>

#include "failure.hpp"

namespace drywood::cli {
namespace {

constexpr RealRange arrival_range{0, 86'400'000};

void require_known_keys(const Json& object, std::initializer_list<std::string_view> known) {
  for (const std::string& key : object.keys()) {
    if (std::find(known.begin(), known.end(), key) != known.end()) continue;
    std::string names;
    for (const std::string_view name : known) names.append(names.empty() ? "" : ", ").append(name);
    object.reject(fmt::format("unknown key \"{:.100}\"; the keys are {}", key, names));
  }
}

}  // namespace

void read_job(const Json& line, Job& job) {
  require_known_keys(line, {"prompt", "messages", "max_tokens", "temperature", "top_k", "top_p",
                            "min_p", "repetition_penalty", "seed", "stop", "at_ms"});
  const auto prompt = line.find("prompt");
  const auto messages = line.find("messages");
  if (prompt.has_value() == messages.has_value()) {
    line.reject("expected exactly one of \"prompt\" and \"messages\"");
  }
  if (prompt) job.request.prompt = prompt->string();
  for (const Json& message : messages ? messages->items() : std::vector<Json>()) {
    require_known_keys(message, {"role", "content"});
    job.request.messages.push_back({message.at("role").string(), message.at("content").string()});
  }
  if (job.request.prompt.empty() && job.request.messages.empty())
    line.reject("the prompt is empty");
  // What the line leaves out stays as the flags set it.
  for (const std::string& key : line.keys()) {
    if (const auto field = line.find(key)) read_option(key, *field, job.request.options);
  }
  if (const auto at = line.find("at_ms")) {
    job.arrival = Milliseconds(within(*at, arrival_range, at->number()));
  }
}

bool read_option(std::string_view key, const Json& field, GenerateOptions& options) {
  const auto real = [&](RealRange range) {
    return static_cast<float>(within(field, range, field.number()));
  };
  SamplingOptions& sampling = options.sampling;
  if (key == "max_tokens") {
    options.max_tokens = within(field, token_count_range, field.whole());
  } else if (key == "top_k") {
    sampling.top_k = within(field, token_count_range, field.whole());
  } else if (key == "seed") {
    sampling.seed = field.whole();
  } else if (key == "temperature") {
    sampling.temperature = real(temperature_range);
  } else if (key == "top_p") {
    sampling.top_p = real(top_p_range);
  } else if (key == "min_p") {
    sampling.min_p = real(min_p_range);
  } else if (key == "repetition_penalty") {
    sampling.repetition_penalty = real(penalty_range);
  } else if (key == "stop") {
    options.stop.clear();
    for (const Json& text : field.is_string() ? std::vector{field} : field.items()) {
      options.stop.push_back(text.string());
    }
  } else {
    return false;
  }
  return true;
}

}  // namespace drywood::cli
