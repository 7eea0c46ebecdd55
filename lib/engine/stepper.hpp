// The compute step: the scheduler, joined to a model, its pages and the clock.
#pragma once

#include <list>
#include <mutex>
#include <vector>

#include "base/access.hpp"
#include "base/memory.hpp"
#include "drywood/runner.hpp"
#include "engine/clock.hpp"
#include "engine/drafters.hpp"
#include "engine/hub.hpp"
#include "engine/inspector.hpp"
#include "engine/pacer.hpp"
#include "model/runner_impl.hpp"
#include "scheduler/scheduler.hpp"

namespace drywood::engine {

class StoreSupplier;

/// Checks the options, and gives the backend that they name or describe.
std::shared_ptr<Backend> choose_backend(const Model& model, const EngineOptions& options);

/// `run`, `step` and `catch_up` are for one thread at a time, and the rest for any.
class Stepper {
 public:
  /// While it lives, no step runs and its thread may use the pool. It waits for the step that is
  /// under way, and no other gets before it.
  class Pause {
   public:
    explicit Pause(Stepper& stepper)
        : stepper_(stepper), turn_(stepper.take_turn()), lock_(stepper.mutex_) {}
    detail::KvCacheImpl& cache() const noexcept { return *Access::impl(stepper_.cache_); }
    /// Of the pages in the pool.
    PageOrigin origin() const noexcept;

   private:
    Stepper& stepper_;
    const Lock turn_;
    const Lock lock_;
  };

  /// Checks the options. The hub must outlive the stepper.
  Stepper(Hub& hub, const Model& model, const EngineOptions& options);
  Stepper(const Stepper&) = delete;
  Stepper& operator=(const Stepper&) = delete;
  ~Stepper();

  /// The caller joins the next step, unless its reply has ended.
  void add(const detail::ReplyImpl& reply, scheduler::Caller caller, scheduler::Work work);

  /// Steps while there is work and sleeps while there is none, until the hub closes.
  void run() noexcept;
  /// Rests instead, for a bounded time, if that is due.
  void step() noexcept;
  /// Tells the scheduler who came and who went.
  void catch_up() noexcept;

  void set_duty(double duty) { pacer_.set_duty(duty); }

  /// As `Engine::flush`, but throws.
  void flush(Milliseconds limit);
  void flush_at_exit() noexcept;

  /// Waits for the scheduler, but never for a forward pass.
  EngineStats stats() const noexcept;

  /// Only a `Pause` may look at its pool.
  const detail::KvCacheImpl& cache() const noexcept { return *Access::impl(cache_); }
  const KvCacheInfo& cache_info() const noexcept { return cache_info_; }
  const MemoryNeed& memory() const noexcept { return memory_; }
  const scheduler::Settings& settings() const noexcept { return settings_; }
  std::size_t budget_tokens() const noexcept { return scheduler_.budget_tokens(); }
  std::string_view backend_name() const noexcept { return runner_.backend_name(); }

 private:
  struct Arrival {
    scheduler::Caller caller;
    scheduler::Work work;
  };

  Stepper(Hub& hub, const Model& model, const EngineOptions& options,
          const std::shared_ptr<Backend>& backend);
  Lock take_turn() noexcept;
  void exchange() noexcept;
  bool rest() noexcept;
  bool plan() noexcept;
  void compute() noexcept;
  std::span<float> logits() const noexcept;

  Hub& hub_;
  std::list<Arrival> arrivals_;  // Under the hub's mutex.
  KvCache cache_;
  const KvCacheInfo cache_info_;
  const std::unique_ptr<StoreSupplier> supplier_;  // Null without a store.
  const Milliseconds flush_limit_;
  const scheduler::Settings settings_;
  Runner runner_;
  Drafters drafters_;
  std::vector<PageItem> items_;

  // A step holds `turn_` from its plan to its end, and takes it before `mutex_`. Whoever is next
  // for it holds `gate_`, since a mutex alone would go back to the thread that has just left it.
  std::mutex gate_;
  std::mutex turn_;

  // Held while the scheduler works, so that a host that has seen a reply end sees it counted.
  mutable std::mutex mutex_;
  scheduler::Scheduler scheduler_;
  std::size_t used_pages_ = 0;
  Milliseconds compute_time_{};
  Milliseconds scheduling_time_{};
  Milliseconds rest_time_{};
  HealthStats checked_;

  Buffer logits_;
  Inspector inspector_;
  Pacer pacer_;
  MemoryNeed memory_;
};

}  // namespace drywood::engine
