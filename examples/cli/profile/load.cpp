#include "load.hpp"

#include <algorithm>
#include <cmath>
#include <random>
#include <thread>

#include "batch_file.hpp"
#include "console.hpp"
#include "failure.hpp"
#include "meter.hpp"

namespace drywood::cli::profile {
namespace {

constexpr std::size_t default_count = 24;
constexpr std::size_t default_prompt = 128;

/// Makes the same requests in every run, so that runs compare.
class Traffic {
 public:
  explicit Traffic(const ModelInfo& model) : vocabulary_(model.vocabulary) {}

  Request request(std::size_t prompt, std::size_t answer) {
    Request made{.options = {.max_tokens = answer, .ignore_eos = true}};
    made.options.sampling.seed = random_();
    while (made.tokens.size() < prompt) {
      made.tokens.push_back(static_cast<Token>(random_() % vocabulary_));
    }
    return made;
  }

  /// Evenly from half the mean to one and a half times it.
  std::size_t length(std::size_t mean) { return mean - mean / 2 + random_() % (mean / 2 * 2 + 1); }

  /// Exponential, with a mean of 1.
  double pause() { return -std::log((real(random_()) + 1) / 0x1p32); }

 private:
  std::size_t vocabulary_;
  std::mt19937 random_;
};

double time_alone(Engine& engine, Request request) {
  const auto start = Clock::now();
  need(engine.submit(std::move(request)).wait().status);
  return ms_since(start);
}

std::vector<Job> poisson_jobs(Engine& engine, const ProfileOptions& options, Traffic& traffic,
                              Load& load) {
  const std::size_t prompt = options.prompt_tokens.value_or(default_prompt);
  const std::size_t answer = options.generate_tokens;
  const std::size_t longest = prompt + prompt / 2 + answer + answer / 2;
  if (const std::size_t context = engine.model().info().context; longest > context) {
    fail("requests of up to {} tokens do not fit the context of {}. Lower --prompt or --generate",
         longest, context);
  }
  Request typical = traffic.request(prompt, answer);
  const double rate = options.rate ? *options.rate : 1000 / time_alone(engine, std::move(typical));
  load.rate = rate;
  std::vector<Job> jobs(options.count.value_or(default_count));
  for (std::size_t i = 0; i < jobs.size(); ++i) {
    const std::size_t length = traffic.length(prompt);
    jobs[i].origin = fmt::format("request {}", i + 1);
    jobs[i].request = traffic.request(length, traffic.length(answer));
    if (i > 0) jobs[i].arrival = jobs[i - 1].arrival + Milliseconds(1000 * traffic.pause() / rate);
  }
  return jobs;
}

/// Plays the clients, and steps the engine on this thread.
class Driver {
 public:
  Driver(Engine& engine, Meter& meter, Load& load) : engine_(engine), meter_(meter), load_(load) {}

  void run(std::vector<Job>& jobs, ProgressBar& bar) {
    const HealthStats before = stats_.health;
    load_.requests.resize(jobs.size());
    for (std::size_t next = 0; next < jobs.size() || !clients_.empty();) {
      if (clients_.empty()) {
        was_idle_ = true;
        std::this_thread::sleep_until(start_ + jobs[next].arrival);
      }
      for (; next < jobs.size() && jobs[next].arrival.count() <= ms_since(start_); ++next) {
        submit(jobs[next], load_.requests[next]);
      }
      step();
      for (Client& client : clients_) read(client);
      std::erase_if(clients_, [](const Client& client) { return !client.job->reply; });
      bar.update(next - clients_.size(), jobs.size());
    }
    load_.health = stats_.health;
    load_.health.rest_time -= before.rest_time;
    load_.health.check_time -= before.check_time;
  }

 private:
  struct Client {
    Job* job = nullptr;
    RequestEntry* entry = nullptr;
    Milliseconds late{};  ///< From its arrival until the step that was under way had ended.
    std::uint64_t preemptions = 0;           ///< The engine's count at its arrival.
    std::optional<std::size_t> last_text{};  ///< The step that last gave it text.
  };

  void submit(Job& job, RequestEntry& entry) {
    entry.arrival = job.arrival.count();
    clients_.push_back({&job, &entry, Clock::now() - start_ - job.arrival, stats_.preemptions});
    job.reply = engine_.submit(std::move(job.request));
  }

  void step() {
    const double start = ms_since(start_);
    const StepCost cost = meter_.measure([&] { engine_.step(); });
    const EngineStats before = std::exchange(stats_, engine_.stats());
    if (stats_.steps == before.steps) return;
    load_.steps.push_back({.start = start,
                           .cost = cost,
                           .prompt_tokens = stats_.prefill_tokens - before.prefill_tokens,
                           .generated_tokens = stats_.generated_tokens - before.generated_tokens,
                           .running = stats_.running + (stats_.finished - before.finished),
                           .queued = stats_.queued,
                           .used_pages = stats_.used_pages,
                           .preemptions = stats_.preemptions - before.preemptions,
                           .after_idle = std::exchange(was_idle_, false),
                           .sensors = stats_.health.sensors,
                           .duty = stats_.health.duty});
  }

  /// A token may bring no text. While nobody is preempted, a reply gets one in every step.
  void note_gaps(Client& client) {
    const auto end_of = [&](std::size_t i) {
      return load_.steps[i].start + load_.steps[i].cost.ms();
    };
    const std::size_t now = load_.steps.size() - 1;
    const bool every_step = client.preemptions == stats_.preemptions;
    for (std::size_t from = client.last_text.value_or(now); from < now;) {
      const std::size_t to = every_step ? from + 1 : now;
      load_.gaps.push_back(end_of(to) - end_of(from));
      from = to;
    }
    client.last_text = now;
  }

  void read(Client& client) {
    std::optional<Reply>& reply = client.job->reply;
    if (!reply) return;
    if (!reply->poll().empty()) note_gaps(client);
    if (!reply->done()) return;
    const Completion& completion = reply->wait();
    RequestEntry& entry = *client.entry;
    entry.timings = completion.timings;
    entry.timings.queue += client.late;
    entry.timings.first_token += client.late;
    entry.prompt_tokens = completion.prompt_tokens;
    entry.cached_tokens = completion.cached_tokens;
    entry.tokens = completion.tokens.size();
    if (!completion.status) {
      entry.error = client.job->origin + ": " + completion.status.error().message;
    }
    reply.reset();
  }

  Engine& engine_;
  Meter& meter_;
  Load& load_;
  EngineStats stats_ = engine_.stats();
  Clock::time_point start_ = Clock::now();
  std::vector<Client> clients_;
  bool was_idle_ = false;  // Since the last step.
};

}  // namespace

std::vector<Job> read_load(const ProfileOptions& options) {
  if (!options.requests) return {};
  std::vector<Job> jobs = read_jobs(*options.requests, {.max_tokens = options.generate_tokens});
  if (jobs.empty()) fail("{}: the file has no requests", *options.requests);
  for (const Job& job : jobs) {
    if (!job.error.empty()) fail("{}: {}", *options.requests, job.error);
  }
  std::stable_sort(jobs.begin(), jobs.end(),
                   [](const Job& a, const Job& b) { return a.arrival < b.arrival; });
  return jobs;
}

Load run_load(const Model& model, const std::shared_ptr<Backend>& backend, const Options& options,
              std::vector<Job> jobs) {
  const auto meter = std::make_shared<Meter>(backend);
  EngineOptions settings{.backend = meter,
                         .kv_memory = options.compute.kv_memory,
                         .kv_type = options.compute.kv_type,
                         .chunk = options.compute.chunk,
                         .max_running = options.concurrency,
                         .max_queued = std::size_t{1} << 20,
                         .own_thread = false,
                         .speculate = false};
  apply_health(options.health, settings);
  Engine engine = need(Engine::create(model, settings));
  ProgressBar bar("Running the load test");
  bar.update(0, 1);
  Load load{.pages = engine.stats().pages};
  Traffic traffic(model.info());
  // Pages in the weights, and teaches the scheduler how long steps take.
  time_alone(engine, traffic.request(48, 16));
  if (jobs.empty()) jobs = poisson_jobs(engine, options.profile, traffic, load);
  Driver(engine, *meter, load).run(jobs, bar);
  const auto failed = [](const RequestEntry& entry) { return !entry.error.empty(); };
  if (std::all_of(load.requests.begin(), load.requests.end(), failed)) {
    fail("every request failed; {}", load.requests.front().error);
  }
  return load;
}

}  // namespace drywood::cli::profile
