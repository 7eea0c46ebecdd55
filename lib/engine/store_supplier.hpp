// Joins the scheduler to the stores.
#pragma once

#include <list>

#include "engine/hub.hpp"
#include "model/kv_cache_impl.hpp"
#include "scheduler/supplier.hpp"
#include "store/mover.hpp"

namespace drywood::engine {

/// Throws unless `time` is from 0 to a day.
void check_store_time(std::string_view name, Milliseconds time);

/// For whichever thread may use the pool, but see `store::Mover`.
class StoreSupplier final : public scheduler::Supplier {
 public:
  /// Checks the options and the model. The hub and the cache must outlive the supplier.
  StoreSupplier(Hub& hub, detail::KvCacheImpl& cache, const EngineOptions& options);

  /// Call it before each plan.
  void exchange() noexcept;

  std::unique_ptr<Order> order(const scheduler::Job& job,
                               const scheduler::CostModel& cost) noexcept override;
  void computed(const scheduler::Job& job, std::size_t position) noexcept override;

  store::Mover& mover() noexcept { return mover_; }

 private:
  class StoreOrder;

  store::Time compute_time(const scheduler::Job& job,
                           const scheduler::CostModel& cost) const noexcept;

  const store::Time wait_;
  const store::Time least_token_time_;
  store::Mover mover_;
  std::list<StoreOrder*> orders_;
};

}  // namespace drywood::engine
