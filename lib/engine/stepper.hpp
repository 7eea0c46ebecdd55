// The compute step: the scheduler, joined to a model, its pages and the clock.
#pragma once

#include <list>
#include <mutex>
#include <vector>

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

/// `run`, `step` and `catch_up` are for one thread at a time, and the rest for any.
class Stepper {
 public:
  /// Checks the options. The hub must outlive the stepper.
  Stepper(Hub& hub, const Model& model, const EngineOptions& options);

  /// The caller joins the next step, unless its reply has ended.
  void add(const detail::ReplyImpl& reply, scheduler::Caller caller, scheduler::Work work);

  /// Steps while there is work and sleeps while there is none, until the hub closes.
  void run() noexcept;
  /// Rests instead, for a bounded time, if that is due.
  void step() noexcept;
  /// Tells the scheduler who came and who went.
  void catch_up() noexcept;

  void set_duty(double duty) { pacer_.set_duty(duty); }

  /// Waits for the scheduler, but never for a forward pass.
  EngineStats stats() const noexcept;

  const KvCacheInfo& cache_info() const noexcept { return cache_info_; }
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
  bool rest() noexcept;
  bool plan() noexcept;
  void compute() noexcept;
  std::span<float> logits() const noexcept;

  Hub& hub_;
  std::list<Arrival> arrivals_;  // Under the hub's mutex.
  KvCache cache_;
  const KvCacheInfo cache_info_;
  const scheduler::Settings settings_;
  Runner runner_;
  Drafters drafters_;
  std::vector<PageItem> items_;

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
};

}  // namespace drywood::engine
