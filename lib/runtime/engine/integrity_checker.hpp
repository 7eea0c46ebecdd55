// The checks that run after each step, before its tokens and pages are released.
#pragma once

#include <span>

#include "engine/auditor.hpp"
#include "health/pacing.hpp"
#include "health/scrubber.hpp"
#include "reply/reply_registry.hpp"
#include "scheduler/scheduler.hpp"

namespace drywood::engine {

/// Only the thread that runs the step may use it. It allocates only after a fault.
class IntegrityChecker {
 public:
  /// All but the options must outlive the checker.
  IntegrityChecker(const ReplyRegistry& registry, const HealthOptions& options,
                   detail::RunnerImpl& runner, const detail::KvCacheImpl& cache,
                   std::span<float> logits);

  /// Sets each job's `check`, repairs damaged weights, and logs what it found. The log calls the
  /// host, so the caller must hold no lock that the host could need. `elapsed` is the step's time.
  scheduler::Damage inspect(std::span<scheduler::Job* const> jobs, Time elapsed,
                            const SensorReading& sensors) noexcept;

  /// Reports damage that was found elsewhere. The next `inspect` then checks all memory and has the
  /// cache dropped.
  void suspect_memory() noexcept { suspected_ = true; }
  /// The weights' repair epoch when the cache was last dropped.
  std::uint64_t repair_epoch() const noexcept { return repair_epoch_; }

  /// Only the fields that concern checks are set.
  const HealthStats& stats() const noexcept { return stats_; }
  std::size_t scratch_bytes() const noexcept { return auditor_.scratch_bytes(); }

 private:
  Time now() const noexcept { return registry_.clock().now(); }
  health::Corruption scrub(Time elapsed) noexcept;
  health::Corruption audit_held(std::span<scheduler::Job* const> jobs) noexcept;
  void audit_sample(std::span<scheduler::Job* const> jobs, Time elapsed, double boost) noexcept;
  void audit(scheduler::Job& job, std::size_t first, std::size_t first_logits) noexcept;
  scheduler::Damage repair(health::Corruption corruption) noexcept;
  template <class... Args>
  void report(fmt::format_string<const Args&...> pattern, const Args&... arguments) const noexcept;

  const ReplyRegistry& registry_;
  const Checks checks_;
  const double scrub_share_;
  const double audit_share_;
  const DwFile* const file_;
  health::Scrubber scrubber_;
  Auditor auditor_;
  health::TimeBudget scrub_time_;
  health::TimeBudget audit_time_;
  Time audit_cost_ = 0;  // The time that the last sampled audit took.
  std::size_t samples_ = 0;
  std::uint64_t repair_epoch_ = 0;
  bool broken_ = false;  // A tensor could not be repaired.
  bool suspected_ = false;
  HealthStats stats_;
};

}  // namespace drywood::engine
