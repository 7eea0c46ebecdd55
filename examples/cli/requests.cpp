#include "requests.hpp"

#include <algorithm>

#include "failure.hpp"
#include "files.hpp"
#include "json.hpp"
#include "numbers.hpp"

namespace drywood::cli {
namespace {

constexpr RealRange arrival_range{0, 86'400'000};
constexpr std::size_t most_requests = 1'000'000;

void require_known_keys(const Json& object, std::initializer_list<std::string_view> known) {
  for (const std::string& key : object.keys()) {
    if (std::find(known.begin(), known.end(), key) != known.end()) continue;
    std::string names;
    for (const std::string_view name : known) names.append(names.empty() ? "" : ", ").append(name);
    object.reject(fmt::format("unknown key \"{:.100}\"; the keys are {}", key, names));
  }
}

template <class Range, class Number>
Number within(const Json& field, const Range& range, Number number) {
  if (range.holds(number)) return number;
  field.reject(fmt::format("expected {}, found {}", range.describe(), number));
}

/// What the line leaves out stays as the flags set it.
void read_options(const Json& line, GenerateOptions& options) {
  const auto whole = [&](const char* key, auto& target, WholeRange range) {
    if (const auto field = line.find(key)) target = within(*field, range, field->whole());
  };
  const auto real = [&](const char* key, std::optional<float>& target, RealRange range) {
    if (const auto field = line.find(key)) {
      target = static_cast<float>(within(*field, range, field->number()));
    }
  };
  SamplingOptions& sampling = options.sampling;
  whole("max_tokens", options.max_tokens, token_count_range);
  whole("top_k", sampling.top_k, token_count_range);
  whole("seed", sampling.seed, {});
  real("temperature", sampling.temperature, temperature_range);
  real("top_p", sampling.top_p, top_p_range);
  real("min_p", sampling.min_p, min_p_range);
  real("repetition_penalty", sampling.repetition_penalty, penalty_range);
  if (const auto stop = line.find("stop")) {
    options.stop.clear();
    for (const Json& text : stop->is_string() ? std::vector{*stop} : stop->items()) {
      options.stop.push_back(text.string());
    }
  }
}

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
  read_options(line, job.request.options);
  if (const auto at = line.find("at_ms")) {
    job.arrival = Milliseconds(within(*at, arrival_range, at->number()));
  }
}

}  // namespace

std::vector<Job> read_jobs(const std::string& path, const GenerateOptions& defaults) {
  const std::string text = read_lines(path);
  std::vector<Job> jobs;
  for (std::size_t start = 0, number = 1; start < text.size(); ++number) {
    const std::size_t end = std::min(text.find('\n', start), text.size());
    std::string_view line = std::string_view(text).substr(start, end - start);
    start = end + 1;
    if (line.starts_with("\xEF\xBB\xBF")) line.remove_prefix(3);  // Where two files were joined.
    if (trimmed(line).empty()) continue;
    if (jobs.size() == most_requests) {
      fail("{}: more than {} requests. Split the file", path, most_requests);
    }
    Job& job = jobs.emplace_back();
    job.origin = fmt::format("line {}", number);
    job.request.options = defaults;
    try {
      read_job(Json::parse(line, job.origin), job);
    } catch (const Failure& problem) {
      job.error = problem.what();
    }
  }
  return jobs;
}

}  // namespace drywood::cli
