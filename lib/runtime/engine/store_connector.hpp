// The `KvConnector` that loads and saves pages through a `store::TransferManager`.
#pragma once

#include <list>

#include "model/kv_cache_impl.hpp"
#include "reply/reply_registry.hpp"
#include "scheduler/kv_connector.hpp"
#include "store/transfer_manager.hpp"

namespace drywood::engine {

/// Throws unless `time` is from 0 to a day.
void check_store_time(std::string_view name, Milliseconds time);

/// Only the thread that may use the pool may call it. `store::TransferManager` lists its own
/// thread-safe calls.
class StoreConnector final : public scheduler::KvConnector {
 public:
  /// Checks the options and the model. The registry and the cache must outlive the connector.
  StoreConnector(ReplyRegistry& registry, detail::KvCacheImpl& cache, const EngineOptions& options);

  /// Moves pages between the pool and the stores' threads. Call it before each plan.
  void exchange() noexcept;

  std::unique_ptr<Load> start_load(const scheduler::Job& job,
                                   const scheduler::CostModel& cost) noexcept override;
  void computed(const scheduler::Job& job, std::size_t position) noexcept override;
  void stopping(const scheduler::Job& job) noexcept override;

  store::TransferManager& transfers() noexcept { return transfers_; }

 private:
  class StoreLoad;

  Time compute_time(const scheduler::Job& job, const scheduler::CostModel& cost) const noexcept;

  const Clock& clock_;
  const Time wait_;
  const Time least_token_time_;
  store::TransferManager transfers_;
  std::list<StoreLoad*> loads_;
};

}  // namespace drywood::engine
