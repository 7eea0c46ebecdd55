// The checks that follow a step, before its tokens and pages go out.
#pragma once

#include <span>

#include "engine/auditor.hpp"
#include "health/pacing.hpp"
#include "health/scrubber.hpp"
#include "reply/reply_registry.hpp"
#include "scheduler/scheduler.hpp"

namespace drywood::engine {

/// For the thread that steps. It allocates only after a fault.
class IntegrityChecker {
 public:
  /// All but the options must outlive the checker.
  IntegrityChecker(const ReplyRegistry& registry, const HealthOptions& options,
                   detail::RunnerImpl& runner, const detail::KvCacheImpl& cache,
                   std::span<float> logits);

  /// Sets the jobs' verdicts, repairs weights, and logs what it found; so hold no lock. `elapsed`
  /// is the time of the step.
  scheduler::Damage inspect(std::span<scheduler::Job* const> jobs, Time elapsed,
                            const SensorReading& sensors) noexcept;

  /// Others have seen damage: the next `inspect` checks everything, and has the cache dropped.
  void suspect_memory() noexcept { suspected_ = true; }
  /// That of the weights when the cache was last dropped.
  std::uint64_t repair_epoch() const noexcept { return repair_epoch_; }

  /// Its own fields only.
  const HealthStats& stats() const noexcept { return stats_; }
  std::size_t scratch_bytes() const noexcept { return auditor_.scratch_bytes(); }

 private:
  Time now() const noexcept { return registry_.clock().now(); }
  health::Flaw scrub(Time elapsed) noexcept;
  health::Flaw audit_held(std::span<scheduler::Job* const> jobs) noexcept;
  void audit_sample(std::span<scheduler::Job* const> jobs, Time elapsed, double boost) noexcept;
  void audit(scheduler::Job& job, std::size_t first, std::size_t first_logits) noexcept;
  scheduler::Damage mend(health::Flaw flaw) noexcept;
  template <class... Args>
  void report(fmt::format_string<const Args&...> pattern, const Args&... arguments) const noexcept;

  const ReplyRegistry& registry_;
  const Checks checks_;
  const double scrub_share_;
  const double audit_share_;
  const DwFile* const file_;
  health::Scrubber scrubber_;
  Auditor auditor_;
  health::Allowance scrub_time_;
  health::Allowance audit_time_;
  Time audit_price_ = 0;  // What the last sample cost.
  std::size_t samples_ = 0;
  std::uint64_t repair_epoch_ = 0;
  bool broken_ = false;  // A tensor could not be repaired.
  bool suspected_ = false;
  HealthStats stats_;
};

}  // namespace drywood::engine
