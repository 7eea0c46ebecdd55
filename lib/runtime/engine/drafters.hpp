// The drafters that an engine's options ask for.
#pragma once

#include <memory>
#include <vector>

#include "drywood/engine.hpp"
#include "drywood/kv_cache.hpp"
#include "scheduler/request_params.hpp"

namespace drywood::engine {

class Drafters {
 public:
  /// Checks the options. `cache` is the target model's. The settings and the clock must outlive the
  /// drafters.
  Drafters(const EngineOptions& options, const KvCache& cache,
           const std::shared_ptr<Backend>& backend, const scheduler::Settings& settings,
           const Clock& clock);

  scheduler::Settings added_to(scheduler::Settings settings) const;
  /// The memory that they take, any draft head and draft model included.
  const MemoryNeed& memory() const noexcept { return memory_; }

 private:
  std::vector<std::unique_ptr<scheduler::Drafter>> drafters_;
  MemoryNeed memory_;
};

}  // namespace drywood::engine
