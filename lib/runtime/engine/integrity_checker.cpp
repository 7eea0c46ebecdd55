#include "engine/integrity_checker.hpp"

#include <algorithm>

#include "base/access.hpp"
#include "os/process.hpp"

namespace drywood::engine {
namespace {

using scheduler::Job;
using scheduler::Verdict;

// Until one has been timed, a sample is taken to cost this many steps.
constexpr double guessed_audit_steps = 4;
// A step reads all the weights and computes at least a row, so no checksum or sample costs more
// than this many. One that took longer was held up, and paying for that would suspend the checks.
constexpr double most_check_steps = audit_rows;

const DwFile* file_of(const Model& model) noexcept {
  const std::optional<DwFile>& file = Access::impl(model)->file;
  return file ? &*file : nullptr;
}

bool has_failed(const Job* job) noexcept { return job->verdict == Verdict::failed; }

// Where the last `audit_rows` tokens start, as far as windows have left their pages.
std::size_t recent_start(const kv::PageSequence& sequence) noexcept {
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
      auditor_(runner, cache, logits),
      repair_epoch_(file_ != nullptr ? file_->repair_epoch() : 0) {}

template <class... Args>
void IntegrityChecker::report(fmt::format_string<const Args&...> pattern,
                              const Args&... arguments) const noexcept {
  // Without memory for the line, the count in the statistics remains.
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
  health::Flaw flaw = broken_ ? scrubber_.check_weights() : scrub(elapsed);
  if (!flaw && suspected_) flaw = scrubber_.check_all();
  if (!flaw && checks_ == Checks::strict) {
    flaw = audit_held(jobs);
  } else if (!flaw && std::ranges::none_of(jobs, has_failed)) {
    audit_sample(jobs, elapsed, health::audit_boost(sensors));
  }
  if (const auto failed = std::ranges::count_if(jobs, has_failed); failed != 0 && !flaw) {
    flaw = scrubber_.check_all();  // Computing again is no use if memory is to blame.
    if (!flaw) stats_.arithmetic_faults += static_cast<std::uint64_t>(failed);
  }
  scheduler::Damage damage = mend(flaw);
  stats_.scrub_cycles = scrubber_.cycles();
  stats_.check_time += Milliseconds(now() - start);
  return damage;
}

health::Flaw IntegrityChecker::scrub(Time elapsed) noexcept {
  scrub_time_.owe_at_most(most_check_steps * elapsed);
  scrub_time_.earn(scrub_share_ * elapsed);
  health::Flaw flaw;
  for (std::size_t left = scrubber_.cycle_length(); left > 0 && !flaw && scrub_time_.covers(0);
       --left) {
    const Time start = now();
    flaw = scrubber_.next();
    scrub_time_.spend(now() - start);
  }
  scrub_time_.keep_at_most(0);
  return flaw;
}

// An audit would repeat what damaged memory did to a step, so that is ruled out first. Going back
// to the start of the page covers the part of it that has no checksum yet.
health::Flaw IntegrityChecker::audit_held(std::span<Job* const> jobs) noexcept {
  const auto due = [](const Job* job) { return !has_failed(job) && job->awaits_verdict(); };
  if (std::ranges::none_of(jobs, due)) return {};
  if (const health::Flaw flaw = scrubber_.check_weights()) return flaw;
  if (!registry_.host_steps())
    os::move_to_other_core();  // A weak core must not check its own work.
  for (Job* job : jobs) {
    if (!due(job)) continue;
    if (!job->sequence->intact()) return {.page = true};
    const std::size_t page_start = job->start - job->start % kv::page_tokens;
    audit(*job, std::min(page_start, recent_start(*job->sequence)),
          job->params.prompt.size() - 1 + job->released);
  }
  return {};
}

// The price is saved up first, so that even a short reply loses no more than the share.
void IntegrityChecker::audit_sample(std::span<Job* const> jobs, Time elapsed,
                                    double boost) noexcept {
  audit_price_ = std::min(audit_price_, most_check_steps * elapsed);
  audit_time_.owe_at_most(most_check_steps * elapsed);
  audit_time_.earn(boost * audit_share_ * elapsed);
  if (!audit_time_.covers(samples_ == 0 ? guessed_audit_steps * elapsed : audit_price_)) return;
  const Time start = now();
  if (!registry_.host_steps()) os::move_to_other_core();
  Job& job = *jobs[samples_++ % jobs.size()];
  audit(job, recent_start(*job.sequence), 0);
  audit_price_ = now() - start;
  audit_time_.spend(audit_price_);
  audit_time_.keep_at_most(audit_price_);
}

void IntegrityChecker::audit(Job& job, std::size_t first, std::size_t first_logits) noexcept {
  const std::size_t end = job.sequence->size();
  const Result<bool> same = guard([&] { return auditor_.agrees(job, first, first_logits); });
  if (same) {
    stats_.audited_tokens += end - first;
    job.verdict = *same ? Verdict::passed : Verdict::failed;
    if (!*same)
      report("tokens {} to {} of a request came out differently in the audit", first + 1, end);
  } else if (checks_ == Checks::strict) {
    job.verdict = Verdict::failed;
    report("an audit could not run: {}", same.error().message);
  }
}

scheduler::Damage IntegrityChecker::mend(health::Flaw flaw) noexcept {
  scheduler::Damage damage{static_cast<bool>(flaw)};
  if (flaw.page) {
    ++stats_.page_faults;
    report("a KV page fails its checksum; the cache is dropped and computed again");
  }
  // One damaged tensor makes others likely, and each would cost another start.
  for (; flaw.tensor != nullptr; flaw = scrubber_.check_weights()) {
    ++stats_.weight_faults;
    damage.repair = guard([&] { file_->repair(*flaw.tensor); });
    if (!damage.repair) {
      report("{}", damage.repair.error().message);
      break;
    }
    report("{}: tensor {} failed its checksum, and was read again", file_->name(),
           flaw.tensor->name);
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
