#include "engine/memory_plan.hpp"

#include <algorithm>

#include "base/access.hpp"
#include "base/checked.hpp"
#include "engine/stepper.hpp"
#include "model/kv_cache_impl.hpp"

namespace drywood::engine {
namespace {

// The default budget where one context needs less: room for a few requests and their prefixes.
constexpr std::size_t least_default_kv_memory = std::size_t{256} << 20;

std::size_t pages_for_a_context(const KvCache& cache, const EngineOptions& options) {
  const std::size_t context = cache.info().context;
  return Access::impl(cache)->pool.groups().pages_for(context,
                                                      std::min(step_tokens(options), context));
}

}  // namespace

std::size_t step_tokens(const EngineOptions& options) noexcept {
  return options.chunk != 0 ? options.chunk : default_chunk;
}

KvCache make_cache(const Model& model, const EngineOptions& options) {
  KvCacheOptions wanted{options.kv_memory, options.context, options.kv_type};
  KvCache cache = unwrap(KvCache::create(model, wanted));
  if (wanted.memory) return cache;
  const KvCacheInfo info = cache.info();
  wanted.memory = std::max(checked_mul(pages_for_a_context(cache, options), info.page_bytes),
                           least_default_kv_memory);
  if (wanted.memory == info.pages * info.page_bytes) return cache;
  return unwrap(KvCache::create(model, wanted));
}

MemoryNeed memory_of(const KvCache& cache) noexcept {
  const detail::KvCacheImpl& pages = *Access::impl(cache);
  const std::size_t tables = Access::impl(pages.model)->tokenizer_tables.bytes.size();
  return {.weights = static_cast<std::size_t>(pages.model.info().weight_bytes) + tables,
          .pages = pages.pool.bytes()};
}

void add_memory(MemoryNeed& sum, const MemoryNeed& part) noexcept {
  sum.weights += part.weights;
  sum.pages += part.pages;
  sum.working += part.working;
  sum.total = sum.weights + sum.pages + sum.working;
}

// Buffers take memory only from their first use, so the parts are made and asked for their sizes.
MemoryNeed measure_memory(const Model& model, EngineOptions options) {
  const std::size_t queues = queue_memory(options.store);
  options.store.tiers.clear();  // They would start threads, and have the weights verified.
  options.log = nullptr;
  Hub hub(false, nullptr);
  MemoryNeed need = Stepper(hub, model, options).memory();
  add_memory(need, {.working = queues});
  return need;
}

EngineOptions fit_to_memory(const Model& model, EngineOptions options) {
  if (!options.memory) return options;
  const std::size_t limit = *options.memory;
  options.backend = choose_backend(model, options);
  MemoryNeed need = measure_memory(model, options);
  if (need.total <= limit) return options;

  const KvCache cache = make_cache(model, options);
  const auto need_with = [&](std::size_t pages) {
    options.kv_memory = pages * cache.info().page_bytes;
    return measure_memory(model, options);
  };
  std::size_t fitting = pages_for_a_context(cache, options);
  if (!options.kv_memory) need = need_with(fitting);
  if (need.total > limit) {
    fail(ErrorCode::out_of_memory,
         "memory: {} bytes are needed, and the limit is {}. Weights take {}, pages {} and working "
         "memory {}. Raise the limit, or lower context, kv_memory, max_running or chunk",
         need.total, limit, need.weights, need.pages, need.working);
  }
  for (std::size_t too_many = cache.info().pages; too_many - fitting > 1;) {
    const std::size_t middle = fitting + (too_many - fitting) / 2;
    (need_with(middle).total <= limit ? fitting : too_many) = middle;
  }
  options.kv_memory = fitting * cache.info().page_bytes;
  return options;
}

}  // namespace drywood::engine
