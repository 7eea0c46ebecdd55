// The profile command: measures, and then reports.
#include "profile.hpp"

#include <unistd.h>

#include <cerrno>
#include <cmath>

#include "console.hpp"
#include "failure.hpp"
#include "files.hpp"
#include "limits/limits.hpp"
#include "models.hpp"
#include "percentile.hpp"
#include "wording.hpp"

namespace drywood::cli {
namespace profile {
namespace {

void check_flags(const Options& options) {
  const ProfileOptions& profile = options.profile;
  if (options.compute.use_float) {
    fail<UsageError>(
        "--float: a profile compares with the int8 peak, so it needs quantized weights");
  }
  if (profile.requests && (profile.rate || profile.count || profile.prompt_tokens)) {
    fail<UsageError>("--requests excludes --rate, --count and --prompt");
  }
}

/// Fails now, rather than after a minute of measuring, if the page cannot or should not go there.
fs::path page_path(const std::string& name, const Options& options) {
  if (name.empty() || name == "-") fail<UsageError>("--html: expected the name of a file");
  std::error_code error;
  const fs::path path = fs::weakly_canonical(fs::absolute(name), error);
  if (error) fail_on_file(name, "write", error.value());
  if (!path.has_filename() || (fs::exists(path, error) && !fs::is_regular_file(path, error))) {
    fail("{}: not a plain file. Give --html the name of one", name);
  }
  for (const std::string& input : {options.model, options.profile.requests.value_or("")}) {
    if (fs::equivalent(path, input, error)) fail<UsageError>("--html would overwrite {}", input);
  }
  make_folders(path.parent_path());
  if (access(path.parent_path().c_str(), W_OK) != 0) fail_on_file(name, "write", errno);
  return path;
}

/// Keeps the better figures, because a disturbance can only lower them.
void measure_limits(Machine& machine) {
  const std::vector memory(limits::uncached_bytes(machine.threads), std::byte{1});
  machine.bandwidth = std::max(machine.bandwidth, limits::read_bandwidth(memory, machine.threads));
  machine.int8_peak = std::max(machine.int8_peak, limits::int8_peak(machine.threads));
}

Profile measure(const Options& options) {
  std::vector<Job> jobs = read_load(options.profile);
  const auto backend = open_backend(options.compute);
  const Model model = open_model(options.model, options.compute);
  check_room(model, options.compute);
  const std::size_t threads = options.compute.threads;
  Profile profile{.options = options,
                  .model = model.info(),
                  .isa = std::string(backend->name()),
                  .machine = {.threads = threads != 0 ? threads : default_threads()}};
  profile.load = run_load(model, backend, options, std::move(jobs));
  note("Measuring the machine's limits");
  measure_limits(profile.machine);
  profile.sweep = run_sweep(model, backend, options);
  measure_limits(profile.machine);
  profile.summary = summarize(profile.load, profile.machine, options.profile);
  profile.step_model = fit_step_model(profile.sweep.samples);
  return profile;
}

Errors errors_of(const std::vector<double>& errors) {
  return {errors.size(), percentile(errors, 50), percentile(errors, 100)};
}

void print_digest(const Profile& profile) {
  const auto line = [](std::string_view name, const std::string& text) {
    print(fmt::format("{:<22} {}\n", name, text));
  };
  const Machine& machine = profile.machine;
  const LoadSummary& load = profile.summary;
  line("Limits",
       fmt::format("{} GB/s, {} G multiply-adds a second, on {}",
                   number_text(machine.bandwidth / 1e9), number_text(machine.int8_peak / 1e9),
                   count_text(machine.threads, "thread")));
  for (const auto& [name, sample] : profile.phases()) {
    const Cost cost = sample.cost.total();
    line(name,
         fmt::format("{} tokens/s: {} of the bandwidth, {} of the int8 peak ({})",
                     number_text(sample.tokens_a_second()),
                     percent_text(machine.read_ms(cost) / cost.ms),
                     percent_text(machine.multiply_ms(cost) / cost.ms), shape_text(sample.shape)));
  }
  const auto knee = profile.sweep.knee(1);
  line("Knee", knee ? count_text(*knee, "token") + " for one stream" : "none for one stream");
  const auto spread = [](const Percentiles& times) {
    return fmt::format("median {}, p99 {}", time_text(times.p50), time_text(times.p99));
  };
  line("First token", spread(load.first_token));
  line("Token gap", spread(load.gap));
  line("Goodput",
       fmt::format("{} requests a second; {} of {} met the targets", number_text(load.goodput()),
                   load.good, load.completed + load.failed));
  line("Health", health_text(load));
  const Verdict verdict = judge(profile);
  print(fmt::format("\nVerdict: {}. {}\n", verdict.bound, verdict.reason));
  for (const std::string& change : verdict.changes) print("- " + change + '\n');
}

}  // namespace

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

}  // namespace profile

void profile_command(const Options& options) {
  profile::check_flags(options);
  std::optional<fs::path> page;
  if (options.profile.html) page = profile::page_path(*options.profile.html, options);
  const profile::Profile found = profile::measure(options);
  if (const std::size_t failed = found.summary.failed; failed > 0) {
    note(fmt::format("{} of {} requests failed", failed, found.load.requests.size()));
  }
  if (page) replace_file(*page, profile::to_page(found));
  if (options.json) return profile::to_record(found).print(true);
  profile::print_digest(found);
}

}  // namespace drywood::cli
