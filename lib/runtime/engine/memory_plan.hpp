// How much memory an engine takes, and how many pages fit a limit.
#pragma once

#include "drywood/engine.hpp"
#include "drywood/kv_cache.hpp"

namespace drywood::engine {

/// The most tokens in a step.
std::size_t step_tokens(const EngineOptions& options) noexcept;

/// Makes the KV cache, with the budget in the options or else the default. It ignores
/// `options.memory`.
KvCache make_cache(const Model& model, const EngineOptions& options);

/// How many pages of finished requests an engine keeps. With a budget from the host it may keep
/// them all, but by default only a modest share of the machine's memory.
std::size_t idle_pages(const KvCache& cache, const EngineOptions& options);

/// The memory of a cache's pages and of its model.
MemoryNeed memory_of(const KvCache& cache) noexcept;

/// The memory for pages that are on their way to or from stores.
inline std::size_t queue_memory(const StoreOptions& store) noexcept {
  return store.tiers.empty() ? 0 : store.queue_memory;
}

/// Adds to `sum`, its total included.
void add_memory(MemoryNeed& sum, const MemoryNeed& part) noexcept;

/// The same options, with the `kv_memory` that keeps an engine within `options.memory`.
EngineOptions fit_to_memory(const Model& model, EngineOptions options);

/// The memory that an engine with these options needs. It ignores `options.memory`.
MemoryNeed measure_memory(const Model& model, EngineOptions options);

}  // namespace drywood::engine
