// The interface through which the scheduler loads KV pages from external stores and saves them
// there.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "scheduler/cost_model.hpp"

namespace drywood::scheduler {

struct Job;

/// All calls come from the scheduler's thread, and none blocks.
class KvConnector {
 public:
  struct LoadPlan {
    bool over = false;  ///< No more pages will arrive.
    Time wait = 0;      ///< How long the job should wait instead of computing, unless pages arrive.
    /// The pages from this position on should arrive before they could be computed.
    std::size_t fetched_from = SIZE_MAX;
  };

  /// The load of one job's pages. Destroying it cancels the load.
  class Load {
   public:
    virtual ~Load() = default;
    virtual LoadPlan update(const Job& job, const CostModel& cost, Time now) noexcept = 0;
  };

  virtual ~KvConnector() = default;

  /// Starts a load for a job that has restored all that the prefix cache holds. Returns null if
  /// nothing is worth fetching. The connector must outlive the load.
  virtual std::unique_ptr<Load> start_load(const Job& job, const CostModel& cost) noexcept = 0;

  /// The job has computed and checkpointed its tokens from `position` on, and passed a boundary.
  virtual void computed(const Job& job, std::size_t position) noexcept = 0;
  /// The job has ended or is being preempted, and is about to release its memory.
  virtual void stopping(const Job& job) noexcept = 0;
};

/// The state of a running job's load.
struct LoadState {
  std::unique_ptr<KvConnector::Load> active{};
  bool asked = false;
  bool waiting = false;
  /// From the last `LoadPlan`. It is past the job's position.
  std::size_t fetched_from = SIZE_MAX;
  /// The next chunk stops here at the latest, since the following page is cached or on its way.
  std::size_t chunk_limit = SIZE_MAX;
};

}  // namespace drywood::scheduler
