// What brings pages from outside into the prefix cache, and takes computed ones away.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "scheduler/cost_model.hpp"

namespace drywood::scheduler {

struct Job;

/// All calls come from the scheduler's thread, and none waits.
class KvConnector {
 public:
  struct Advice {
    bool over = false;  ///< Nothing more will come.
    Time wait = 0;      ///< For so long, unless there is news, the job had better not be computed.
    std::size_t meeting = SIZE_MAX;  ///< Pages from this position on should come in time.
  };

  /// One job's pages on their way. Destroying it calls them off.
  class Order {
   public:
    virtual ~Order() = default;
    virtual Advice advise(const Job& job, const CostModel& cost, Time now) noexcept = 0;
  };

  virtual ~KvConnector() = default;

  /// For a job that has taken what the prefix cache holds. Null if nothing is worth asking for.
  /// The connector must outlive the order.
  virtual std::unique_ptr<Order> order(const Job& job, const CostModel& cost) noexcept = 0;

  /// The job has computed and published its pages from the one that holds `position` on.
  virtual void computed(const Job& job, std::size_t position) noexcept = 0;
};

/// A running job's dealings with the connector.
struct Supply {
  std::unique_ptr<KvConnector::Order> order{};
  bool asked = false;
  bool waiting = false;
  std::size_t meeting = SIZE_MAX;  ///< As last advised; past the job's position.
  std::size_t horizon = SIZE_MAX;  ///< The next chunk ends here at the latest: a page is due.
};

}  // namespace drywood::scheduler
