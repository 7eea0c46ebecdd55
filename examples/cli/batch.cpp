// Many requests through one engine, each arriving at its own time.
#include <algorithm>
#include <chrono>
#include <thread>

#include "batch_file.hpp"
#include "commands.hpp"
#include "console.hpp"
#include "failure.hpp"
#include "generation.hpp"

namespace drywood::cli {
namespace {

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
  std::vector<Job> jobs = read_jobs(options.requests, options.generate);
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
