#include "engine/memory_plan.hpp"

#include <algorithm>

#include "base/access.hpp"
#include "base/checked.hpp"
#include "engine/engine_core.hpp"
#include "model/kv_cache_impl.hpp"
#include "os/process.hpp"

namespace drywood::engine {
namespace {

// The default budget is at least this, which leaves room for a few requests and their cached
// prefixes.
constexpr std::size_t least_default_kv_memory = std::size_t{256} << 20;

std::size_t pages_for_a_context(const KvCache& cache, const EngineOptions& options) {
  const std::size_t context = cache.info().context;
  return Access::impl(cache)->pool.pages_for(context, std::min(step_tokens(options), context));
}

}  // namespace

std::size_t step_tokens(const EngineOptions& options) noexcept {
  return options.chunk != 0 ? options.chunk : default_chunk;
}

KvCache make_cache(const Model& model, const EngineOptions& options) {
  KvCacheOptions wanted{options.kv_memory, options.context, options.kv_type};
  if (!wanted.memory) {
    const std::size_t affordable = affordable_kv_memory(model.info());
    const KvCache trial = unwrap(KvCache::create(model, wanted));  // To learn the size of a page.
    const kv::PagePool& pool = Access::impl(trial)->pool;
    // Each request also needs its recurrent states, and room to leave two of them in the cache.
    const std::size_t states =
        checked_mul(std::min(options.max_running, step_tokens(options)),
                    pool.states().sequence_pages() + 2 * pool.states().state_pages());
    const std::size_t ample = std::max(
        checked_mul(checked_add(pages_for_a_context(trial, options), states), pool.page_bytes()),
        least_default_kv_memory);
    wanted.memory = std::max(std::min(ample, affordable), pool.min_pages() * pool.page_bytes());
  }
  return unwrap(KvCache::create(model, wanted));
}

std::size_t idle_pages(const KvCache& cache, const EngineOptions& options) {
  if (options.kv_memory) return SIZE_MAX;
  const std::size_t memory = std::min(os::physical_memory(), os::memory_quota());
  return std::max(memory / 16, least_default_kv_memory) / cache.info().page_bytes;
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

// Builds an engine and asks for its sizes. That is cheap, because buffers take physical memory only
// once they are used.
MemoryNeed measure_memory(const Model& model, EngineOptions options) {
  const std::size_t queues = queue_memory(options.store);
  options.store.tiers.clear();  // Stores would start threads and verify the weights.
  options.log = nullptr;
  ReplyRegistry registry(true, nullptr);
  MemoryNeed need = EngineCore(registry, model, options).memory();
  add_memory(need, {.working = queues});
  return need;
}

EngineOptions fit_to_memory(const Model& model, EngineOptions options) {
  if (!options.memory) return options;
  const std::size_t limit = *options.memory;
  options.backend = choose_backend(model, options);
  MemoryNeed need = measure_memory(model, options);
  if (need.total <= limit) return options;
  std::size_t too_much = need.total;

  // Destroy the trial cache at once, since the process may not have the address space for two.
  const auto [cache, for_context] = [&] {
    const KvCache trial = make_cache(model, options);
    return std::pair(trial.info(), pages_for_a_context(trial, options));
  }();
  const auto need_with = [&, page_bytes = cache.page_bytes](std::size_t pages) {
    options.kv_memory = pages * page_bytes;
    return measure_memory(model, options);
  };
  std::size_t fitting = std::min(for_context, cache.pages);
  if (!options.kv_memory) need = need_with(fitting);
  if (need.total > limit) {
    fail(ErrorCode::out_of_memory,
         "memory: {} bytes are needed, and the limit is {}. Weights take {}, pages {} and working "
         "memory {}. Raise the limit, or lower context, kv_memory, max_running or chunk",
         need.total, limit, need.weights, need.pages, need.working);
  }
  // The need grows almost in proportion to the pages, so the first estimate is nearly always right.
  const std::size_t least = fitting;
  for (fitting = cache.pages; too_much > limit; too_much = need_with(fitting).total) {
    const double share =
        static_cast<double>(limit - need.total) / static_cast<double>(too_much - need.total);
    const auto more = static_cast<std::size_t>(share * static_cast<double>(fitting - least));
    fitting = std::min(least + more, fitting - 1);
  }
  return options;
}

}  // namespace drywood::engine
