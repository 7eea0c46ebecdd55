#include "profile/load.hpp"

#include <cmath>
#include <thread>

#include "profile/meter.hpp"

namespace drywood::profile {
namespace {

constexpr std::size_t default_count = 24;
constexpr std::size_t default_prompt = 128;

/// Makes the same requests in every run, so that runs compare.
class RequestGenerator {
 public:
  explicit RequestGenerator(const ModelInfo& model) : vocabulary_(model.vocabulary) {}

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
  const auto start = steady_time();
  unwrap(engine.submit(std::move(request)).wait().status);
  return ms_since(start);
}

std::vector<LoadRequest> poisson_requests(Engine& engine, const ProfileOptions& options,
                                          RequestGenerator& generator, Load& load) {
  const std::size_t prompt = options.prompt_tokens.value_or(default_prompt);
  const std::size_t answer = options.generate_tokens;
  const std::size_t longest = prompt + prompt / 2 + answer + answer / 2;
  if (const std::size_t context = engine.model().info().context; longest > context) {
    fail(ErrorCode::invalid_argument,
         "requests of up to {} tokens do not fit the context of {}. Lower --prompt or --generate",
         longest, context);
  }
  Request typical = generator.request(prompt, answer);
  const double rate = options.rate ? *options.rate : 1000 / time_alone(engine, std::move(typical));
  load.rate = rate;
  std::vector<LoadRequest> requests(options.count.value_or(default_count));
  for (std::size_t i = 0; i < requests.size(); ++i) {
    const std::size_t length = generator.length(prompt);
    requests[i].origin = format_text("request {}", i + 1);
    requests[i].request = generator.request(length, generator.length(answer));
    if (i > 0)
      requests[i].arrival = requests[i - 1].arrival + Milliseconds(1000 * generator.pause() / rate);
  }
  return requests;
}

/// Plays the clients, and steps the engine on this thread.
class LoadDriver {
 public:
  LoadDriver(Engine& engine, Meter& meter, Load& load)
      : engine_(engine), meter_(meter), load_(load) {}

  void run(std::vector<LoadRequest>& requests, const ProgressUpdate& progress) {
    const HealthStats before = stats_.health;
    load_.requests.resize(requests.size());
    for (std::size_t next = 0; next < requests.size() || !clients_.empty();) {
      if (clients_.empty()) {
        was_idle_ = true;
        std::this_thread::sleep_for(requests[next].arrival - Milliseconds(ms_since(start_)));
      }
      for (; next < requests.size() && requests[next].arrival.count() <= ms_since(start_); ++next) {
        submit(requests[next], load_.requests[next]);
      }
      step();
      for (Client& client : clients_) read(client);
      std::erase_if(clients_, [](const Client& client) { return !client.reply; });
      progress(next - clients_.size(), requests.size());
    }
    load_.health = stats_.health;
    load_.health.rest_time -= before.rest_time;
    load_.health.check_time -= before.check_time;
  }

 private:
  struct Client {
    LoadRequest* load_request = nullptr;
    RequestEntry* entry = nullptr;
    Milliseconds late{};  ///< From its arrival until the step that was under way had ended.
    std::uint64_t preemptions = 0;  ///< The engine's count at its arrival.
    std::optional<Reply> reply{};
    std::optional<std::size_t> last_text{};  ///< The step that last gave it text.
  };

  void submit(LoadRequest& load_request, RequestEntry& entry) {
    entry.arrival = load_request.arrival.count();
    clients_.push_back({&load_request, &entry,
                        Milliseconds(ms_since(start_)) - load_request.arrival, stats_.preemptions});
    clients_.back().reply = engine_.submit(std::move(load_request.request));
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
    std::optional<Reply>& reply = client.reply;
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
      entry.error = client.load_request->origin + ": " + completion.status.error().message;
    }
    reply.reset();
  }

  Engine& engine_;
  Meter& meter_;
  Load& load_;
  EngineStats stats_ = engine_.stats();
  Time start_ = steady_time();
  std::vector<Client> clients_;
  bool was_idle_ = false;  // Since the last step.
};

Percentiles percentiles(const std::vector<double>& values) {
  return {percentile(values, 50), percentile(values, 90), percentile(values, 99),
          percentile(values, 100)};
}

/// Returns the time of the steps that read a prompt.
double add_steps(const Load& load, const Machine& machine, LoadSummary& summary) {
  double read_ms = 0;
  double prompt_ms = 0;
  std::size_t decode_steps = 0;
  std::size_t decoded = 0;
  for (const StepEntry& step : load.steps) {
    summary.busy += step.cost;
    summary.preemptions += step.preemptions;
    for (const auto part : step_parts) {
      // What a cache or another stream has brought near is read faster than memory.
      read_ms += std::min(machine.read_ms(step.cost.*part), (step.cost.*part).ms);
    }
    if (step.prompt_tokens > 0) {
      prompt_ms += step.cost.ms();
    } else {
      ++decode_steps;
      decoded += step.generated_tokens;
    }
  }
  if (load.steps.empty()) return 0;
  summary.memory_share = read_ms / summary.busy.ms();
  summary.prompt_step_share = prompt_ms / summary.busy.ms();
  summary.mean_streams = real(decoded) / real(std::max<std::size_t>(decode_steps, 1));
  return prompt_ms;
}

void add_health(const Load& load, LoadSummary& summary) {
  for (const StepEntry& step : load.steps) {
    const auto count = [&](std::optional<bool> raised, std::optional<double>& share) {
      if (raised) share = share.value_or(0) + (*raised ? step.cost.ms() / summary.busy.ms() : 0);
    };
    count(step.sensors.under_voltage, summary.under_voltage_share);
    count(step.sensors.throttled, summary.throttled_share);
    summary.hottest = std::max(summary.hottest, step.sensors.temperature);
  }
  const HealthStats& health = load.health;
  summary.rest_share = health.rest_time.count() / 1000 / summary.seconds;
  summary.faults = health.weight_faults + health.page_faults + health.arithmetic_faults;
}

}  // namespace

Load run_load(const Model& model, const ProfileOptions& options,
              std::vector<LoadRequest> requests) {
  EngineOptions settings = options.engine;
  const auto meter = std::make_shared<Meter>(settings.backend);
  settings.backend = meter;
  settings.max_queued = std::size_t{1} << 20;
  settings.own_thread = settings.speculate = false;
  Engine engine = unwrap(Engine::create(model, settings));
  const ProgressUpdate progress = options.reporter.start_task("Running the load test");
  progress(0, 1);
  Load load{.pages = engine.stats().pages};
  RequestGenerator generator(model.info());
  // Pages in the weights, and teaches the scheduler how long steps take.
  time_alone(engine, generator.request(48, 16));
  if (requests.empty()) requests = poisson_requests(engine, options, generator, load);
  LoadDriver(engine, *meter, load).run(requests, progress);
  const auto failed = [](const RequestEntry& entry) { return !entry.error.empty(); };
  if (std::all_of(load.requests.begin(), load.requests.end(), failed)) {
    fail(ErrorCode::invalid_argument, "every request failed; {}", load.requests.front().error);
  }
  return load;
}

LoadSummary summarize(const Load& load, const Machine& machine, const ProfileOptions& options) {
  LoadSummary summary;
  std::vector<double> first_tokens;
  std::vector<double> latencies;
  LatencyShares ms;
  for (const RequestEntry& request : load.requests) {
    const double end = request.arrival + request.latency() - load.requests.front().arrival;
    summary.seconds = std::max(summary.seconds, end / 1000);
    if (!request.error.empty()) {
      ++summary.failed;
      continue;
    }
    const Timings& timings = request.timings;
    const bool late = timings.first_token.count() > real(options.first_token_ms);
    const bool slow = request.mean_gap() > real(options.gap_ms);
    ++summary.completed;
    summary.good += late || slow ? 0 : 1;
    summary.late_first_tokens += late ? 1 : 0;
    summary.slow_streams += slow ? 1 : 0;
    summary.prompt_tokens += request.prompt_tokens;
    summary.cached_tokens += request.cached_tokens;
    summary.generated_tokens += request.tokens;
    first_tokens.push_back(timings.first_token.count());
    latencies.push_back(request.latency());
    ms.queue += timings.queue.count();
    ms.io += timings.io.count();
    ms.prefill += timings.prefill.count();
    ms.decode += timings.decode.count();
  }
  summary.first_token = percentiles(first_tokens);
  summary.gap = percentiles(load.gaps);
  summary.latency = percentiles(latencies);
  const double all = ms.queue + ms.io + ms.prefill + ms.decode;
  summary.shares = {ms.queue / all, ms.io / all, ms.prefill / all, ms.decode / all};
  // A step that reads prompts is work for one request, and a wait for the others in prefill.
  const double prompt_ms = add_steps(load, machine, summary);
  summary.waiting = (ms.queue + std::max(ms.prefill - prompt_ms, 0.0)) / all;
  add_health(load, summary);
  return summary;
}

}  // namespace drywood::profile
