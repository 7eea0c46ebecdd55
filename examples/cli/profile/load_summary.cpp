#include "load_summary.hpp"

#include <algorithm>

#include "percentile.hpp"

namespace drywood::cli::profile {
namespace {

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

LoadSummary summarize(const Load& load, const Machine& machine, const ProfileOptions& options) {
  LoadSummary summary;
  std::vector<double> first_tokens;
  std::vector<double> latencies;
  Shares ms;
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

}  // namespace drywood::cli::profile
