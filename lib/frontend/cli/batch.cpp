// A stream of requests through one engine, each arriving at its own time.
#include "cli/batch.hpp"

#include <cmath>
#include <deque>
#include <map>

#include "base/strings.hpp"
#include "cli/input.hpp"
#include "cli/mapped_files.hpp"
#include "cli/models.hpp"
#include "protocols/requests.hpp"

namespace drywood::cli {
namespace {

/// No line is read while the unprinted requests and results hold this many bytes, beyond an
/// allowance for each place in the engine.
constexpr std::size_t window_bytes = std::size_t{16} << 20;
constexpr std::size_t bytes_per_place = std::size_t{64} << 10;
/// Requests that wait in the engine's queue, so that a place that falls free is filled at once.
constexpr std::size_t queue_length = 1024;

using profile::LoadRequest;

/// A line takes the fields of a request to the server, and `at_ms`.
LoadRequest parse_line(const Line& line, const GenerateOptions& defaults) {
  const std::string origin = format_text("line {}", line.number);
  line.require_whole(origin);
  try {
    const Json json = parse_strict_json(line.text, origin, max_json_depth, 100'000);
    const JsonField body = JsonField::of_message(json, origin);
    openai::CompletionRequest parsed{.request = {.options = defaults},
                                     .response = {.api = openai::api_of(body)}};
    openai::read_single_request(body, parsed, "at_ms");
    if (!parsed.cache_salt.empty()) body["cache_salt"].reject("not supported; use --tenant");
    return {origin, std::move(parsed.request),
            Milliseconds(body["at_ms"] ? body["at_ms"].number(0, 86'400'000) : 0)};
  } catch (const Failure& problem) {
    const std::string_view text = trimmed(line.text);
    if (!text.starts_with('[') && text != "{") throw;
    fail("{}. Write one whole object on each line", problem.what());
  }
}

/// A line whose result has not been printed.
struct Unprinted {
  std::unique_ptr<LoadRequest> pending{};  ///< Null once the result is ready.
  std::optional<Reply> reply{};
  std::string result{};
  std::size_t bytes = 0;  ///< What it counts for in the window.
};

/// Carries finished requests from the engine's threads to a thread that also waits for input.
class FinishedQueue {
 public:
  FinishedQueue() {
    if (const std::error_code error = wakeup_.open()) {
      fail("cannot make a socket: {}", error.message());
    }
  }

  /// Has rung while there is something to collect.
  const os::Wakeup& wakeup() const { return wakeup_; }

  void post(Unprinted& line) {
    const std::lock_guard lock(mutex_);
    finished_.push_back(&line);
    if (finished_.size() == 1) wakeup_.ring();
  }

  std::vector<Unprinted*> collect() {
    const std::lock_guard lock(mutex_);
    wakeup_.clear();
    return std::exchange(finished_, {});
  }

 private:
  os::Wakeup wakeup_;
  std::mutex mutex_;
  std::vector<Unprinted*> finished_;
};

/// Reads lines, submits them when they are due, and prints their results in input order.
class Batch {
 public:
  explicit Batch(const Options& options)
      : options_(options),
        reader_(options.requests),
        engine_(start_engine(options,
                             {.max_running = options.concurrency, .max_queued = 2 * places()})) {
    options_ = with_adapter(options, engine_.model());
  }

  void run() {
    for (;;) {
      for (Unprinted* line : finished_lines_.collect()) finish(*line);
      print_ready();
      submit_due();
      if (wants_line()) {
        if (const std::optional<Line> line = reader_.take()) {
          admit(*line);
          continue;
        }
      }
      if (reader_.ended() && window_.empty()) return;
      wait();
    }
  }

  void report() const {
    if (lines_ == 0) fail("{} has no requests", input_name(options_.requests));
    if (failed_ == lines_) fail("{} of {} requests failed; {}", failed_, lines_, first_error_);
    if (failed_ > 0) note(format_text("{} of {} requests failed", failed_, lines_));
  }

 private:
  std::size_t places() const { return options_.concurrency + queue_length; }
  bool engine_has_room() const { return submitted_ < places(); }
  bool wants_line() const {
    return engine_has_room() && held_ < window_bytes + options_.concurrency * bytes_per_place;
  }
  Milliseconds now() const { return Milliseconds(steady_time() - start_); }

  void count_bytes(Unprinted& line, std::size_t bytes) {
    held_ -= std::exchange(line.bytes, bytes);
    held_ += bytes;
  }

  void admit(const Line& text) {
    ++lines_;
    Unprinted& line = window_.emplace_back();
    auto parsed = guard([&] { return parse_line(text, options_.generate); });
    if (!parsed) return reject(line, parsed.error().message);
    line.pending = std::make_unique<LoadRequest>(*std::move(parsed));
    std::size_t bytes = sizeof(LoadRequest) + text.text.size();
    for (const std::string& stop : line.pending->request.options.stop) bytes += stop.size();
    count_bytes(line, bytes);
    arrivals_.emplace(line.pending->arrival, &line);
  }

  void submit_due() {
    while (engine_has_room() && !arrivals_.empty() && arrivals_.begin()->first <= now()) {
      Unprinted& line = *arrivals_.extract(arrivals_.begin()).mapped();
      line.pending->request.options.on_done = [this, &line](const Completion&) {
        finished_lines_.post(line);
      };
      exit_if_mapped_file_changed();
      line.reply = engine_.submit(std::move(line.pending->request));
      ++submitted_;
    }
  }

  void finish(Unprinted& line) {
    --submitted_;
    const Completion& completion = line.reply->wait();
    if (completion.status) return keep_result(line, completion_record(completion));
    reject(line, line.pending->origin + ": " + in_command_terms(completion.status.error().message));
  }

  void reject(Unprinted& line, const std::string& error) {
    if (failed_++ == 0) first_error_ = error;
    keep_result(line, Json().add("error", error));
  }

  /// Only the text is kept, so that many results can wait behind a slow request.
  void keep_result(Unprinted& line, const Json& result) {
    line.result = result.dump_strict() + '\n';
    line.pending.reset();
    line.reply.reset();
    count_bytes(line, sizeof(Unprinted) + line.result.capacity());
  }

  void print_ready() {
    for (; !window_.empty() && !window_.front().pending; window_.pop_front()) {
      print(window_.front().result);
      count_bytes(window_.front(), 0);
    }
  }

  /// Sleeps until a request ends or is due, or until input that is wanted has come.
  void wait() {
    const os::Stream* input = wants_line() && !reader_.ended() ? &reader_.stream() : nullptr;
    int timeout = -1;
    if (engine_has_room() && !arrivals_.empty()) {
      const Milliseconds left = arrivals_.begin()->first - now();
      timeout = static_cast<int>(std::ceil(std::max(left.count(), 0.0)));
    }
    if (os::Stream::wait(input, finished_lines_.wakeup(), timeout)) reader_.fill();
  }

  Options options_;
  LineReader reader_;
  FinishedQueue finished_lines_;  // It must outlive the replies, whose callbacks use it.
  Engine engine_;
  Time start_ = steady_time();
  std::deque<Unprinted> window_;
  std::multimap<Milliseconds, Unprinted*> arrivals_;  ///< Those that have not been submitted.
  std::size_t held_ = 0;
  std::size_t submitted_ = 0;  ///< Of those in the window, how many the engine has.
  std::size_t lines_ = 0;
  std::size_t failed_ = 0;
  std::string first_error_;
};

}  // namespace

std::vector<LoadRequest> read_batch_file(const std::string& path, const GenerateOptions& defaults) {
  constexpr std::size_t most_requests = 1'000'000;
  std::vector<LoadRequest> requests;
  std::size_t bytes = 0;
  LineReader reader(path);
  while (const std::optional<Line> line = reader.next()) {
    bytes += line->text.size();
    if (requests.size() == most_requests || bytes > most_input_bytes) {
      fail("{}: more than {} requests or {} MiB. Split the file", input_name(path), most_requests,
           most_input_bytes >> 20);
    }
    auto parsed = guard([&] { return parse_line(*line, defaults); });
    if (!parsed) fail("{}: {}", path, parsed.error().message);
    requests.push_back(*std::move(parsed));
  }
  if (requests.empty()) fail("{}: the file has no requests", path);
  std::ranges::stable_sort(requests, {}, &LoadRequest::arrival);
  return requests;
}

void batch_command(const Options& options) {
  Batch batch(options);
  batch.run();
  batch.report();
}

}  // namespace drywood::cli
