// The compute step: the scheduler, joined to a model, its pages and the clock.
#pragma once

#include <mutex>
#include <vector>

#include "base/access.hpp"
#include "base/fair_mutex.hpp"
#include "base/memory.hpp"
#include "drywood/runner.hpp"
#include "engine/drafters.hpp"
#include "engine/integrity_checker.hpp"
#include "engine/request_state.hpp"
#include "engine/throttle.hpp"
#include "model/runner_impl.hpp"
#include "scheduler/scheduler.hpp"

namespace drywood::engine {

class StoreConnector;

/// Checks the options, and gives the backend that they name or describe.
std::shared_ptr<Backend> choose_backend(const Model& model, const EngineOptions& options);

/// The scheduler, the pages, the runner and the running requests belong to the thread that holds
/// the turn, which a step holds from its start to its end. Another thread either takes the turn
/// between two steps, with a `Pause`, or uses the mailbox: it leaves new requests there, and reads
/// the statistics that the last step left. So nothing but a `Pause` ever waits for a step.
class EngineCore {
 public:
  /// While it lives, its thread holds the turn, and so may use the pages.
  class Pause {
   public:
    explicit Pause(EngineCore& core) : core_(core), turn_(core.turn_) {}
    detail::KvCacheImpl& cache() const noexcept { return *Access::impl(core_.cache_); }
    /// Of the pages in the pool.
    PageOrigin origin() const noexcept;

   private:
    EngineCore& core_;
    const std::lock_guard<FairMutex> turn_;
  };

  /// Checks the options. The registry must outlive the core.
  EngineCore(ReplyRegistry& registry, const Model& model, const EngineOptions& options);
  EngineCore(const EngineCore&) = delete;
  EngineCore& operator=(const EngineCore&) = delete;
  ~EngineCore();

  /// The requests join the next step.
  void add(RequestList requests) noexcept;
  /// For a request, within a step: its `deliver_ending` is called before the step is over.
  void defer_ending(RequestList request) noexcept { ending_.splice(ending_.end(), request); }

  /// Schedules, computes and hands out one batch, unless there is no work or a rest is due.
  NextStep step() noexcept;
  /// Lets go of the requests once the registry has closed, and gives unwritten pages their time.
  void shut_down() noexcept;

  void set_duty(double duty);
  /// As `Engine::flush`, but throws.
  void flush(Milliseconds limit);
  EngineStats stats() const noexcept;

  /// Only a `Pause` may look at its pool.
  const detail::KvCacheImpl& cache() const noexcept { return *Access::impl(cache_); }
  const KvCacheInfo& cache_info() const noexcept { return cache_info_; }
  const MemoryNeed& memory() const noexcept { return memory_; }
  const scheduler::Settings& settings() const noexcept { return settings_; }
  std::size_t budget_tokens() const noexcept { return scheduler_.budget_tokens(); }
  std::string_view backend_name() const noexcept { return runner_.backend_name(); }

 private:
  EngineCore(ReplyRegistry& registry, const Model& model, const EngineOptions& options,
             const std::shared_ptr<Backend>& backend);
  void take_arrivals() noexcept;
  NextStep schedule(Time start) noexcept;
  void compute() noexcept;
  void publish() noexcept;
  std::span<float> logits() const noexcept;

  ReplyRegistry& registry_;
  const Clock& clock_;

  FairMutex turn_;
  KvCache cache_;
  const KvCacheInfo cache_info_;
  const std::unique_ptr<StoreConnector> connector_;  // Null without a store.
  const Milliseconds flush_limit_;
  const scheduler::Settings settings_;
  Runner runner_;
  Drafters drafters_;
  scheduler::Scheduler scheduler_;
  std::vector<PageItem> items_;
  Buffer logits_;
  IntegrityChecker checker_;
  Throttle throttle_;
  RequestList ending_;
  Time compute_time_ = 0;
  Time step_time_ = 0;  // Computing, checking and scheduling together.
  MemoryNeed memory_;

  mutable std::mutex mailbox_;  // Guards the rest. No other lock is taken under it.
  RequestList arrivals_;
  EngineStats published_;
};

}  // namespace drywood::engine
