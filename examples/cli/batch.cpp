// Many requests through one engine, each arriving at its own time.
#include <algorithm>
#include <chrono>
#include <thread>

#include "commands.hpp"
#include "console.hpp"
#include "failure.hpp"
#include "files.hpp"
#include "generation.hpp"
#include "numbers.hpp"

namespace drywood::cli {
namespace {

constexpr RealRange arrival_range{0, 86'400'000};
constexpr std::size_t most_requests = 1'000'000;

struct Job {
  std::string origin{};  ///< Such as "line 3".
  Request request{};
  Milliseconds arrival{};
  std::string error{};  ///< Why the line is not a request, if it is not.
  std::optional<Reply> reply{};
};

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

std::vector<Job> read_jobs(const Options& options) {
  const std::string text = read_lines(options.requests);
  std::vector<Job> jobs;
  for (std::size_t start = 0, number = 1; start < text.size(); ++number) {
    const std::size_t end = std::min(text.find('\n', start), text.size());
    std::string_view line = std::string_view(text).substr(start, end - start);
    start = end + 1;
    if (line.starts_with("\xEF\xBB\xBF")) line.remove_prefix(3);  // Where two files were joined.
    if (trimmed(line).empty()) continue;
    if (jobs.size() == most_requests) {
      fail("{}: more than {} requests. Split the file", options.requests, most_requests);
    }
    Job& job = jobs.emplace_back();
    job.origin = fmt::format("line {}", number);
    job.request.options = options.generate;
    try {
      read_job(Json::parse(line, job.origin), job);
    } catch (const Failure& problem) {
      job.error = problem.what();
    }
  }
  return jobs;
}

/// Prints the jobs' results in input order.
class ResultPrinter {
 public:
  explicit ResultPrinter(std::vector<Job>& jobs) : jobs_(jobs) {}

  void print_finished() {
    while (next_ < jobs_.size() && finished(jobs_[next_])) print_job(jobs_[next_++]);
  }

  /// Waits for the rest, all of which must have been submitted.
  void print_all() {
    while (next_ < jobs_.size()) print_job(jobs_[next_++]);
    if (failed_ > 0) note(fmt::format("{} of {} requests failed", failed_, jobs_.size()));
  }

 private:
  static bool finished(const Job& job) {
    return job.reply ? job.reply->done() : !job.error.empty();
  }

  void print_job(Job& job) {
    if (job.reply) {
      const Completion& completion = job.reply->wait();
      if (completion.status) {
        completion_record(completion).print(true);
      } else {
        job.error = job.origin + ": " + completion.status.error().message;
      }
      job.reply.reset();
    }
    if (job.error.empty()) return;
    ++failed_;
    Record().add("error", job.error).print(true);
  }

  std::vector<Job>& jobs_;
  std::size_t next_ = 0;
  std::size_t failed_ = 0;
};

}  // namespace

void batch_command(const Options& options) {
  std::vector<Job> jobs = read_jobs(options);
  std::vector<Job*> arrivals;
  for (Job& job : jobs) {
    if (job.error.empty()) arrivals.push_back(&job);
  }
  std::stable_sort(arrivals.begin(), arrivals.end(),
                   [](const Job* a, const Job* b) { return a->arrival < b->arrival; });

  // The queue has room for every line, so none is refused, and each one's wait shows in its
  // timings.
  Engine engine =
      start_engine(options, {.max_running = options.concurrency, .max_queued = jobs.size() + 1});
  ResultPrinter printer(jobs);
  const auto start = std::chrono::steady_clock::now();
  for (Job* job : arrivals) {
    const auto left = [&] { return job->arrival - (std::chrono::steady_clock::now() - start); };
    while (left().count() > 0) {
      printer.print_finished();
      std::this_thread::sleep_for(std::min<Milliseconds>(left(), Milliseconds(50)));
    }
    job->reply = engine.submit(std::move(job->request));
  }
  printer.print_all();
}

}  // namespace drywood::cli
