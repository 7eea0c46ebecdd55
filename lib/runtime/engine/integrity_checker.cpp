#include "engine/integrity_checker.hpp"

#include <algorithm>

#include "base/access.hpp"
#include "os/process.hpp"

namespace drywood::engine {
namespace {

using scheduler::CheckResult;
using scheduler::Job;

// Until a sampled audit has been timed, it is assumed to take as long as this many steps.
constexpr double initial_audit_steps = 4;
// A step reads all the weights and computes at least one row, so no checksum or sampled audit
// should take longer than this many steps. One that did was delayed by something else, and charging
// its full time would suspend the checks.
constexpr double max_check_steps = audit_rows;

const DwFile* file_of(const Model& model) noexcept {
  const std::optional<DwFile>& file = Access::impl(model)->file;
  return file ? &*file : nullptr;
}

bool has_failed(const Job* job) noexcept { return job->check == CheckResult::failed; }

// The start of the last `audit_rows` tokens, or the earliest position that can still be computed
// again.
std::size_t recent_start(const kv::SequenceMemory& sequence) noexcept {
  return std::max(sequence.earliest(), sequence.size() - std::min(sequence.size(), audit_rows));
}

}  // namespace

IntegrityChecker::IntegrityChecker(const ReplyRegistry& registry, const HealthOptions& options,
                                   detail::RunnerImpl& runner, const detail::KvCacheImpl& cache,
                                   std::span<float> logits)
    : registry_(registry),
      checks_(options.checks),
      scrub_share_(options.scrub_share),
      audit_share_(is_exact(runner.model, *runner.backend) ? options.audit_share : 0),
      file_(checks_ == Checks::off ? nullptr : file_of(runner.model)),
      scrubber_(file_, cache.pool),
      auditor_(runner, cache, logits, checks_ == Checks::strict),
      repair_epoch_(file_ != nullptr ? file_->repair_epoch() : 0) {}

template <class... Args>
void IntegrityChecker::report(fmt::format_string<const Args&...> pattern,
                              const Args&... arguments) const noexcept {
  // If there is no memory for the message, the statistics still count the fault.
  static_cast<void>(guard([&] {
    registry_.log(LogLevel::warning, "fault: " + format_text<Args...>(pattern, arguments...));
  }));
}

scheduler::Damage IntegrityChecker::inspect(std::span<Job* const> jobs, Time elapsed,
                                            const SensorReading& sensors) noexcept {
  if (checks_ == Checks::off) return {};
  const Time start = now();
  for (const Job* job : jobs) {
    if (has_failed(job)) report("the logits after {} tokens are not finite", job->tokens.size());
  }
  health::Corruption corruption = broken_ ? scrubber_.check_weights() : scrub(elapsed);
  if (!corruption && suspected_) corruption = scrubber_.check_all();
  if (!corruption && checks_ == Checks::strict) {
    corruption = audit_held(jobs);
  } else if (!corruption && std::ranges::none_of(jobs, has_failed)) {
    audit_sample(jobs, elapsed, health::audit_boost(sensors));
  }
  if (const auto failed = std::ranges::count_if(jobs, has_failed); failed != 0 && !corruption) {
    // Recomputing would not help if the cause is damaged memory.
    corruption = scrubber_.check_all();
    if (!corruption) stats_.arithmetic_faults += static_cast<std::uint64_t>(failed);
  }
  scheduler::Damage damage = repair(corruption);
  stats_.scrub_cycles = scrubber_.cycles();
  stats_.check_time += Milliseconds(now() - start);
  return damage;
}

health::Corruption IntegrityChecker::scrub(Time elapsed) noexcept {
  scrub_time_.owe_at_most(max_check_steps * elapsed);
  scrub_time_.earn(scrub_share_ * elapsed);
  health::Corruption corruption;
  for (std::size_t left = scrubber_.cycle_length();
       left > 0 && !corruption && scrub_time_.covers(0); --left) {
    const Time start = now();
    corruption = scrubber_.next();
    scrub_time_.spend(now() - start);
  }
  scrub_time_.keep_at_most(0);
  return corruption;
}

// Check the checksums first, since an audit that read damaged memory would repeat the step's error.
// The audit starts at the last boundary, because the memory after it has no checksum yet.
health::Corruption IntegrityChecker::audit_held(std::span<Job* const> jobs) noexcept {
  const auto due = [](const Job* job) { return !has_failed(job) && job->awaits_check(); };
  if (std::ranges::none_of(jobs, due)) return {};
  if (const health::Corruption corruption = scrubber_.check_weights()) return corruption;
  if (!registry_.host_steps())
    os::move_to_other_core();  // A faulty core must not check its own work.
  for (Job* job : jobs) {
    if (!due(job)) continue;
    if (!job->memory->intact()) return {.page = true};
    const std::size_t page_start = kv::SequenceMemory::last_boundary(job->start);
    audit(*job, std::min(page_start, recent_start(*job->memory)),
          job->params.prompt.size() - 1 + job->released);
  }
  return {};
}

// An audit runs only after its time has been earned, so that even a short reply is slowed by no
// more than the audit's share.
void IntegrityChecker::audit_sample(std::span<Job* const> jobs, Time elapsed,
                                    double boost) noexcept {
  audit_cost_ = std::min(audit_cost_, max_check_steps * elapsed);
  audit_time_.owe_at_most(max_check_steps * elapsed);
  audit_time_.earn(boost * audit_share_ * elapsed);
  if (!audit_time_.covers(samples_ == 0 ? initial_audit_steps * elapsed : audit_cost_)) return;
  const Time start = now();
  if (!registry_.host_steps()) os::move_to_other_core();
  Job& job = *jobs[samples_++ % jobs.size()];
  audit(job, recent_start(*job.memory), 0);
  audit_cost_ = now() - start;
  audit_time_.spend(audit_cost_);
  audit_time_.keep_at_most(audit_cost_);
}

void IntegrityChecker::audit(Job& job, std::size_t first, std::size_t first_logits) noexcept {
  const std::size_t end = job.memory->size();
  const Result<bool> same = guard([&] { return auditor_.agrees(job, first, first_logits); });
  if (same) {
    stats_.audited_tokens += end - first;
    job.check = *same ? CheckResult::passed : CheckResult::failed;
    if (!*same)
      report("tokens {} to {} of a request came out differently in the audit", first + 1, end);
  } else if (checks_ == Checks::strict) {
    job.check = CheckResult::failed;
    report("an audit could not run: {}", same.error().message);
  }
}

scheduler::Damage IntegrityChecker::repair(health::Corruption corruption) noexcept {
  scheduler::Damage damage{static_cast<bool>(corruption)};
  if (corruption.page) {
    ++stats_.page_faults;
    report("a KV page fails its checksum; the cache is dropped and computed again");
  }
  // Repair all damaged tensors now. One makes others likely, and each that was found later would
  // restart every job again.
  for (; corruption.tensor != nullptr; corruption = scrubber_.check_weights()) {
    ++stats_.weight_faults;
    damage.repair = guard([&] { file_->repair(*corruption.tensor); });
    if (!damage.repair) {
      report("{}", damage.repair.error().message);
      break;
    }
    report("{}: tensor {} failed its checksum, and was read again", file_->name(),
           corruption.tensor->name);
  }
  broken_ = !damage.repair;
  if (file_ != nullptr) {
    const std::uint64_t epoch = file_->repair_epoch();
    if (std::exchange(repair_epoch_, epoch) != epoch && !std::exchange(damage.found, true)) {
      report("another engine found the weights damaged; the cache is dropped and computed again");
    }
  }
  if (std::exchange(suspected_, false) && !std::exchange(damage.found, true)) {
    report("pages for a store failed their checks; the cache is dropped and computed again");
  }
  return damage;
}

}  // namespace drywood::engine
