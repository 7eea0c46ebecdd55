#include "profile/profile.hpp"

#include <cmath>

#include "limits/limits.hpp"
#include "profile/formatting.hpp"

namespace drywood::profile {
namespace {

/// Keeps the better figures, because a disturbance can only lower them.
void measure_limits(Machine& machine) {
  const std::vector memory(limits::uncached_bytes(machine.threads), std::byte{1});
  machine.bandwidth = std::max(machine.bandwidth, limits::read_bandwidth(memory, machine.threads));
  machine.int8_peak = std::max(machine.int8_peak, limits::int8_peak(machine.threads));
}

Errors errors_of(const std::vector<double>& errors) {
  return {errors.size(), percentile(errors, 50), percentile(errors, 100)};
}

}  // namespace

Profile measure(const Model& model, const ProfileOptions& options,
                std::vector<LoadRequest> requests) {
  check_room(model, options.engine);
  const std::size_t threads = options.engine.threads;
  Profile profile{.options = options,
                  .model = model.info(),
                  .isa = std::string(options.engine.backend->name()),
                  .machine = {.threads = threads != 0 ? threads : default_threads()}};
  profile.load = run_load(model, options, std::move(requests));
  options.reporter.note("Measuring the machine's limits");
  measure_limits(profile.machine);
  profile.sweep = run_sweep(model, options);
  measure_limits(profile.machine);
  profile.summary = summarize(profile.load, profile.machine, options);
  profile.step_model = fit_step_model(profile.sweep.samples);
  return profile;
}

std::string to_text(const Profile& profile) {
  std::string text;
  const auto line = [&](std::string_view name, const std::string& value) {
    text += format_text("{:<22} {}\n", name, value);
  };
  const Machine& machine = profile.machine;
  const LoadSummary& load = profile.summary;
  line("Limits",
       format_text("{} GB/s, {} G multiply-adds a second, on {}",
                   number_text(machine.bandwidth / 1e9), number_text(machine.int8_peak / 1e9),
                   count_text(machine.threads, "thread")));
  for (const auto& [name, sample] : profile.phases()) {
    const Cost cost = sample.cost.total();
    line(name,
         format_text("{} tokens/s: {} of the bandwidth, {} of the int8 peak ({})",
                     number_text(sample.tokens_a_second()),
                     percent_text(machine.read_ms(cost) / cost.ms),
                     percent_text(machine.multiply_ms(cost) / cost.ms), shape_text(sample.shape)));
  }
  const auto knee = profile.sweep.knee(1);
  line("Knee", knee ? count_text(*knee, "token") + " for one stream" : "none for one stream");
  const auto spread = [](const Percentiles& times) {
    return format_text("median {}, p99 {}", time_text(times.p50), time_text(times.p99));
  };
  line("First token", spread(load.first_token));
  line("Token gap", spread(load.gap));
  line("Goodput",
       format_text("{} requests a second; {} of {} met the targets", number_text(load.goodput()),
                   load.good, load.completed + load.failed));
  line("Health", health_text(load));
  const Diagnosis diagnosis = diagnose(profile);
  text += format_text("\nVerdict: {}. {}\n", diagnosis.bound, diagnosis.reason);
  for (const std::string& change : diagnosis.changes) text += "- " + change + '\n';
  return text;
}

std::vector<Phase> Profile::phases() const {
  const std::vector<Sample> prefills = sweep.prefills();
  const std::vector<Sample> decodes = sweep.decodes(1);
  const std::vector<Sample> batches = sweep.batches(decodes.front().shape.context);
  std::vector<Phase> all{{"Prefill", prefills.front()}};
  if (prefills.size() > 1) all.push_back({"Prefill, long context", prefills.back()});
  all.push_back({"Decode", decodes.front()});
  if (decodes.size() > 1) all.push_back({"Decode, long context", decodes.back()});
  if (batches.size() > 1) all.push_back({"Decode, many streams", batches.back()});
  return all;
}

double Profile::ridge() const {
  const StepCost step = sweep.decodes(1).front().cost;
  Cost weights = step.layers;
  weights += step.head;
  return machine.read_ms(weights) / machine.multiply_ms(weights);
}

Errors Profile::held_out_errors() const {
  std::vector<double> errors;
  for (const Sample& sample : sweep.samples) {
    if (sample.shape.held_out) errors.push_back(std::abs(step_model.error(sample.cost)));
  }
  return errors_of(errors);
}

Errors Profile::load_errors() const {
  std::vector<double> errors;
  errors.reserve(load.steps.size());
  for (const StepEntry& step : load.steps) errors.push_back(std::abs(step_model.error(step.cost)));
  return errors_of(errors);
}

}  // namespace drywood::profile
