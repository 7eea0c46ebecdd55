// A stream of requests through one engine, each arriving at its own time.
#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <cmath>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>

#include "batch_file.hpp"
#include "commands.hpp"
#include "console.hpp"
#include "failure.hpp"
#include "generation.hpp"
#include "mapped_files.hpp"

namespace drywood::cli {
namespace {

/// No line is read while the unprinted requests and results hold this many bytes, beyond an
/// allowance for each place in the engine.
constexpr std::size_t window_bytes = std::size_t{16} << 20;
constexpr std::size_t bytes_per_place = std::size_t{64} << 10;
/// Requests that wait in the engine's queue, so that a place that falls free is filled at once.
constexpr std::size_t queue_length = 1024;

/// A line whose result has not been printed.
struct Unprinted {
  std::unique_ptr<Job> job;  ///< Null once the result is ready.
  std::string result{};
  std::size_t bytes = 0;  ///< What it counts for in the window.
};

/// Carries finished requests from the engine's threads to a thread that waits in `poll`.
class Mailbox {
 public:
  Mailbox() {
    if (pipe(ends_.data()) != 0) fail("cannot make a pipe: {}", std::strerror(errno));
    for (const int end : ends_) fcntl(end, F_SETFL, O_NONBLOCK);
  }
  Mailbox(const Mailbox&) = delete;
  Mailbox& operator=(const Mailbox&) = delete;
  ~Mailbox() {
    for (const int end : ends_) close(end);
  }

  /// Ready to read while there is something to collect.
  int descriptor() const { return ends_[0]; }

  void post(Unprinted& line) {
    const std::lock_guard lock(mutex_);
    finished_.push_back(&line);
    if (finished_.size() == 1) write_all(ends_[1], "!");
  }

  std::vector<Unprinted*> collect() {
    const std::lock_guard lock(mutex_);
    std::array<char, 1> byte{};
    if (!finished_.empty()) read_some(ends_[0], byte, "a pipe");
    return std::exchange(finished_, {});
  }

 private:
  std::array<int, 2> ends_{};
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
                             {.max_running = options.concurrency, .max_queued = 2 * places()})) {}

  void run() {
    for (;;) {
      for (Unprinted* line : mailbox_.collect()) finish(*line);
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
    if (failed_ > 0) note(fmt::format("{} of {} requests failed", failed_, lines_));
  }

 private:
  std::size_t places() const { return options_.concurrency + queue_length; }
  bool engine_has_room() const { return submitted_ < places(); }
  bool wants_line() const {
    return engine_has_room() && held_ < window_bytes + options_.concurrency * bytes_per_place;
  }
  Milliseconds now() const { return std::chrono::steady_clock::now() - start_; }

  void count_bytes(Unprinted& line, std::size_t bytes) {
    held_ -= std::exchange(line.bytes, bytes);
    held_ += bytes;
  }

  void admit(const Line& text) {
    ++lines_;
    Unprinted& line = window_.emplace_back();
    line.job = std::make_unique<Job>(parse_job(text, options_.generate));
    if (!line.job->error.empty()) return reject(line, line.job->error);
    std::size_t bytes = sizeof(Job) + text.text.size();
    for (const std::string& stop : line.job->request.options.stop) bytes += stop.size();
    count_bytes(line, bytes);
    arrivals_.emplace(line.job->arrival, &line);
  }

  void submit_due() {
    while (engine_has_room() && !arrivals_.empty() && arrivals_.begin()->first <= now()) {
      Unprinted& line = *arrivals_.extract(arrivals_.begin()).mapped();
      Job& job = *line.job;
      job.request.options.on_done = [this, &line](const Completion&) { mailbox_.post(line); };
      exit_if_mapped_file_changed();
      job.reply = engine_.submit(std::move(job.request));
      ++submitted_;
    }
  }

  void finish(Unprinted& line) {
    --submitted_;
    const Completion& completion = line.job->reply->wait();
    if (completion.status) return settle(line, completion_record(completion));
    reject(line, line.job->origin + ": " + in_command_terms(completion.status.error().message));
  }

  void reject(Unprinted& line, const std::string& error) {
    if (failed_++ == 0) first_error_ = error;
    settle(line, Record().add("error", error));
  }

  /// Only the text is kept, so that many results can wait behind a slow request.
  void settle(Unprinted& line, const Record& result) {
    line.result = result.json() + '\n';
    line.job.reset();
    count_bytes(line, sizeof(Unprinted) + line.result.capacity());
  }

  void print_ready() {
    for (; !window_.empty() && !window_.front().job; window_.pop_front()) {
      print(window_.front().result);
      count_bytes(window_.front(), 0);
    }
  }

  /// Sleeps until a request ends or is due, or until input that is wanted has come.
  void wait() {
    const int input = wants_line() && !reader_.ended() ? reader_.descriptor() : -1;
    std::array<pollfd, 2> sources{{{input, POLLIN, 0}, {mailbox_.descriptor(), POLLIN, 0}}};
    int timeout = -1;
    if (engine_has_room() && !arrivals_.empty()) {
      const Milliseconds left = arrivals_.begin()->first - now();
      timeout = static_cast<int>(std::ceil(std::max(left.count(), 0.0)));
    }
    if (poll(sources.data(), sources.size(), timeout) < 0 && errno != EINTR) {
      fail("cannot wait for requests: {}", std::strerror(errno));
    }
    if (sources[0].revents != 0) reader_.fill();
  }

  const Options& options_;
  LineReader reader_;
  Mailbox mailbox_;  // It must outlive the replies, whose callbacks use it.
  Engine engine_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::deque<Unprinted> window_;
  std::multimap<Milliseconds, Unprinted*> arrivals_;  ///< Those that have not been submitted.
  std::size_t held_ = 0;
  std::size_t submitted_ = 0;  ///< Of those in the window, how many the engine has.
  std::size_t lines_ = 0;
  std::size_t failed_ = 0;
  std::string first_error_;
};

}  // namespace

void batch_command(const Options& options) {
  Batch batch(options);
  batch.run();
  batch.report();
}

}  // namespace drywood::cli
