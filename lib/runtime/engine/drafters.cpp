#include "engine/drafters.hpp"

#include <algorithm>

#include "base/access.hpp"
#include "base/checked.hpp"
#include "base/error.hpp"
#include "engine/memory_plan.hpp"
#include "speculative/constraint_drafter.hpp"
#include "speculative/lookup_drafter.hpp"
#include "speculative/model_drafter.hpp"
#include "speculative/prediction_drafter.hpp"

namespace drywood::engine {
namespace {

void check_draft_model(const EngineOptions& options, const Model& target, bool exact) {
  const Model& draft = *options.draft_model;
  if (!Access::impl(draft)) fail(ErrorCode::invalid_argument, "draft_model has been moved from");
  if (!options.speculate) fail(ErrorCode::invalid_argument, "draft_model needs speculate");
  if (!exact) {
    fail(ErrorCode::invalid_argument,
         "draft_model needs a quantized model and an exact backend, or it could change the text");
  }
  if (!draft.info().quantized) {
    fail(ErrorCode::invalid_argument, "the draft model {} is a float model; quantize it first",
         Access::impl(draft)->name);
  }
  speculative::check_vocabulary(target, draft);
}

KvCache make_draft_cache(const EngineOptions& options, const detail::KvCacheImpl& target) {
  const Model& draft = *options.draft_model;
  KvCacheOptions wanted{.context = std::min(target.context, draft.info().context)};
  // Destroy the trial cache at once, since the process may not have the address space for two.
  const auto [block_bytes, state_bytes] = [&] {
    const KvCache trial = unwrap(KvCache::create(draft, wanted));
    const kv::PagePool& pool = Access::impl(trial)->pool;
    return std::pair(pool.groups().size() * pool.page_bytes(),
                     pool.states().sequence_pages() * pool.page_bytes());
  }();
  const std::size_t as_many_tokens =
      checked_add(checked_mul(target.pool.capacity() / target.pool.groups().size(), block_bytes),
                  checked_mul(std::min(options.max_running, target.pool.capacity()), state_bytes));
  const std::size_t least = block_bytes + state_bytes;
  wanted.memory = options.draft_kv_memory.value_or(
      std::min(as_many_tokens, std::max(affordable_kv_memory(draft.info()) / 2, least)));
  if (*wanted.memory < least) {
    fail(ErrorCode::invalid_argument,
         "draft_kv_memory: expected at least {} bytes, which hold {} tokens, found {}", least,
         kv::page_tokens, *wanted.memory);
  }
  return unwrap(KvCache::create(draft, wanted));
}

}  // namespace

Drafters::Drafters(const EngineOptions& options, const KvCache& cache,
                   const std::shared_ptr<Backend>& backend, const scheduler::Settings& settings,
                   const Clock& clock) {
  const detail::KvCacheImpl& target = *Access::impl(cache);
  const bool exact = is_exact(target.model, *backend);
  if (options.draft_model) check_draft_model(options, target.model, exact);
  if (!options.speculate || !exact) return;
  drafters_.push_back(std::make_unique<speculative::ConstraintDrafter>());
  drafters_.push_back(std::make_unique<speculative::LookupDrafter>(settings.prefix_cache));
  auto predictions = std::make_unique<speculative::PredictionDrafter>(
      target.model, backend, settings.prefix_cache, clock,
      speculative::PredictionDrafter::tenants_for(target.model));
  add_memory(memory_,
             {.weights = predictions->weight_bytes(), .working = predictions->scratch_bytes()});
  drafters_.push_back(std::move(predictions));
  if (!options.draft_model) return;
  const KvCache pages = make_draft_cache(options, target);
  auto drafter = std::make_unique<speculative::ModelDrafter>(pages, backend, settings, clock);
  add_memory(memory_, memory_of(pages));
  add_memory(memory_, {.working = drafter->scratch_bytes()});
  drafters_.push_back(std::move(drafter));
}

scheduler::Settings Drafters::added_to(scheduler::Settings settings) const {
  for (const auto& drafter : drafters_) settings.drafters.push_back(drafter.get());
  return settings;
}

}  // namespace drywood::engine
