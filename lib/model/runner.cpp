#include <algorithm>

#include "backend/backends.hpp"
#include "base/access.hpp"
#include "base/cpu.hpp"
#include "base/error.hpp"
#include "codec/weights.hpp"
#include "model/dw_model.hpp"
#include "model/runner_impl.hpp"

namespace drywood {
namespace {

using detail::RunnerImpl;

void require_feature(bool needed, bool has, const Backend& backend, std::string_view feature) {
  if (has || !needed) return;
  fail(ErrorCode::unsupported, "the {} backend cannot run {}; the reference backend can",
       quote(backend.name()), feature);
}

void require_model_features(const ModelImpl& model, const Backend& backend) {
  const BackendFeatures features = backend.features();
  const auto check = [&](bool needed, bool has, std::string_view feature) {
    require_feature(needed, has, backend, feature);
  };
  for (const NamedMatrix& named : model.matrices) {
    const Matrix& matrix = named.matrix;
    if (codec::needs_version_2(matrix)) continue;  // Any backend has those, by the fallback.
    const bool quantized = codec::is_quantized(matrix.format);
    check(!quantized, features.float_weights, "float weights");
    check(quantized, features.quantized_weights, "quantized weights");
    check(matrix.format == WeightFormat::int5, features.int5, "5-bit weights");
    check(matrix.span != codec::group_size, features.long_spans, "long spans");
    check(matrix.column_factors != nullptr, features.conditioning, "conditioned weights");
    check(matrix.column_stride != 0, features.column_strides, "weights stored by column");
  }
  check(model.config.layer_norm, features.layer_norm, "LayerNorm");
  for (const LayerSpec& layer : model.config.layers) {
    check(layer.attention.window != 0, features.windows, "sliding windows");
    check(layer.attention.head_norms, features.head_norms, "norms of queries and keys");
    check(layer.is_recurrent(), features.head_norms, "norms in place");
    check(layer.ffn.activation == Activation::gelu, features.gelu, "GELU");
    check(!layer.ffn.gated, features.ungated_ffn, "a feed-forward layer without a gate");
    check(layer.residual.post_norm, features.ffn_out, "a norm after the feed-forward layer");
  }
}

bool needs_version_2_operations(const LayerSpec& layer) noexcept {
  return layer.is_recurrent() || layer.attention.sinks || layer.attention.output_gate ||
         layer.attention.head_size > max_version_1_head_size || layer.experts.shared_gate ||
         layer.ffn.activation > Activation::gelu;
}

std::shared_ptr<Backend> choose_backend(const ModelImpl& model, std::shared_ptr<Backend> backend) {
  require_language_model(model);
  if (!backend) backend = unwrap(make_backend({.isa = model.info.quantized ? "" : "reference"}));
  require_model_features(model, *backend);
  const bool is_new = needs_version_2(model) ||
                      std::ranges::any_of(model.config.layers, needs_version_2_operations);
  return is_new ? with_version_2_fallback(std::move(backend)) : backend;
}

std::size_t choose_chunk(std::size_t chunk) {
  if (chunk > max_chunk) {
    fail(ErrorCode::invalid_argument, "chunk: expected at most {} tokens, found {}", max_chunk,
         chunk);
  }
  return chunk == 0 ? default_chunk : chunk;
}

kv::SequenceMemory& pages_of(const PageItem& item) { return *item.sequence; }
kv::SequenceMemory& pages_of(const ForwardItem& item) {
  return Access::impl(*item.sequence)->pages;
}

const AdapterImpl* adapter_of(const PageItem& item) { return item.adapter; }
const AdapterImpl* adapter_of(const ForwardItem& item) {
  return Access::impl(Access::impl(*item.sequence)->adapter).get();
}

template <class Item>
void check_items(const detail::KvCacheImpl& cache, std::span<const Item> items, std::size_t room) {
  const std::size_t vocabulary = cache.model.info().vocabulary;
  std::size_t rows = 0;
  for (auto item = items.begin(); item != items.end(); ++item) {
    if (item->tokens.empty() || item->logits > item->tokens.size()) {
      fail(ErrorCode::invalid_argument,
           "forward: an item needs a token, and one for each row of logits; found {} and {}",
           item->tokens.size(), item->logits);
    }
    if (std::any_of(items.begin(), item,
                    [&](const Item& other) { return other.sequence == item->sequence; })) {
      fail(ErrorCode::invalid_argument, "forward: a sequence is in the list twice");
    }
    if (const std::size_t held = pages_of(*item).size();
        item->tokens.size() > cache.context - held) {
      fail(ErrorCode::context_full, "a text of {} tokens does not fit the context of {}; {}",
           held + item->tokens.size(), cache.context,
           context_remedy(cache.context, cache.model.info()));
    }
    for (const Token token : item->tokens) {
      if (token >= 0 && std::cmp_less(token, vocabulary)) continue;
      fail(ErrorCode::invalid_argument, "expected token ids from 0 to {}, found {}", vocabulary - 1,
           token);
    }
    rows += item->logits;
  }
  if (rows > room / vocabulary) {
    fail(ErrorCode::invalid_argument, "forward: expected room for {} x {} logits, found {}", rows,
         vocabulary, room);
  }
}

/// Chooses the rows in one pass. Layers with a window need fewer pages in shorter passes, so the
/// pass shrinks when the pool is short of pages.
template <class Item>
std::size_t choose_pass(const kv::PagePool& pool, std::span<const Item> items, std::size_t rows) {
  const auto needed = [&](std::size_t step) {
    std::size_t pages = 0;
    for (const Item& item : items) pages += pages_of(item).pages_needed(item.tokens.size(), step);
    return pages;
  };
  while (needed(rows) > pool.available() && needed(rows) > needed(kv::page_tokens)) {
    rows = std::max(rows / 2, kv::page_tokens);
  }
  return rows;
}

/// Brings a sequence's older recurrent state up to date, and announces the item's tokens. Those
/// after the first with logits are taken for a draft, unless they are too many to be one.
template <class Item>
void begin_states(Decoder& decoder, const KvLayout& layout, const Item& item) {
  kv::RecurrentMemory& states = pages_of(item).states();
  const std::size_t size = pages_of(item).size();
  if (const std::optional<kv::StatePass> due = states.catch_up(size)) {
    decoder.replay(layout, *due);
    states.caught_up(*due);
  }
  const std::size_t end = size + item.tokens.size();
  const bool has_draft = item.logits > 1 && item.logits <= kv::undo_tokens;
  states.begin(size, has_draft ? end + 1 - item.logits : end, end);
}

/// Pages are taken first and lengths committed last, so a failure leaves the tokens as they were.
template <class Item>
void run_items(RunnerImpl& runner, const detail::KvCacheImpl& cache, std::span<const Item> items,
               std::span<float> logits) {
  runner.check_cache(cache);
  check_items(cache, items, logits.size());
  const FloatMode mode;
  Decoder& decoder = runner.decoder;
  const std::size_t pass = choose_pass(cache.pool, items, decoder.max_rows());
  const auto verify_weights = [&] {
    const std::optional<DwFile>& file = Access::impl(runner.model)->file;
    if (file) file->ensure_verified(runner.backend->shared_executor());
  };
  verify_weights();
  try {
    for (const Item& item : items) pages_of(item).reserve(item.tokens.size(), pass);
    float* out = logits.data();
    for (const Item& item : items) {
      kv::SequenceMemory& sequence = pages_of(item);
      begin_states(decoder, cache.layout, item);
      for (std::size_t i = 0; i < item.tokens.size();) {
        const std::size_t first = sequence.size() + i;
        for (; i < item.tokens.size() && decoder.rows() < pass; ++i) {
          decoder.add(item.tokens[i], sequence.tables(), sequence.size() + i,
                      i + item.logits >= item.tokens.size(), adapter_of(item));
        }
        if (sequence.states().in_use()) {
          decoder.add_states(sequence.states().next_pass(first, sequence.size() + i));
        }
        if (decoder.rows() == pass) out = decoder.run(cache.layout, out);
      }
    }
    decoder.run(cache.layout, out);
    verify_weights();  // The file may have been written to during the pass.
  } catch (...) {
    decoder.clear();
    for (const Item& item : items) pages_of(item).roll_back(pages_of(item).size());
    throw;
  }
  for (const Item& item : items) pages_of(item).commit(item.tokens);
}

}  // namespace

RunnerImpl::RunnerImpl(const Model& owner, const RunnerOptions& options)
    : model(owner),
      backend(choose_backend(*Access::impl(model), options.backend)),
      decoder(*Access::impl(model), *backend, choose_chunk(options.chunk)) {}

void RunnerImpl::check_cache(const KvCacheImpl& cache) const {
  const bool same = Access::impl(cache.model) == Access::impl(model) ||
                    (model.info().quantized &&
                     Access::impl(cache.model)->identity == Access::impl(model)->identity);
  if (!same) fail(ErrorCode::invalid_argument, "the KV cache was made for another model");
  const BackendFeatures features = backend->features();
  const KvType type = cache.layout.type;
  require_feature(type == KvType::int8, features.int8_kv, *backend, "int8 KV pages");
  require_feature(type == KvType::f16, features.f16_kv, *backend, "f16 KV pages");
  require_feature(type == KvType::f32, features.f32_kv, *backend, "f32 KV pages");
}

void RunnerImpl::forward(const KvCacheImpl& cache, std::span<const PageItem> items,
                         std::span<float> logits) {
  run_items(*this, cache, items, logits);
}

Runner::Runner(std::unique_ptr<RunnerImpl> impl) noexcept : impl_(std::move(impl)) {}
Runner::Runner(Runner&&) noexcept = default;
Runner& Runner::operator=(Runner&&) noexcept = default;
Runner::~Runner() = default;

Result<Runner> Runner::create(const Model& model, const RunnerOptions& options) {
  return guard([&] { return Access::make<Runner>(std::make_unique<RunnerImpl>(model, options)); });
}

Status Runner::forward(std::span<const ForwardItem> items, std::span<float> logits) {
  return guard([&] {
    const detail::KvCacheImpl* cache = nullptr;
    for (const ForwardItem& item : items) {
      if (item.sequence == nullptr || !Access::impl(*item.sequence)) {
        fail(ErrorCode::invalid_argument, "forward: an item has no sequence");
      }
      const detail::KvCacheImpl* own = Access::impl(*item.sequence)->cache.get();
      if (cache != nullptr && cache != own) {
        fail(ErrorCode::invalid_argument, "forward: the sequences come from different caches");
      }
      cache = own;
    }
    if (cache == nullptr) return;
    for (const ForwardItem& item : items)
      Access::impl(*item.sequence)->before_forward(impl_->model);
    run_items(*impl_, *cache, items, logits);
    for (const ForwardItem& item : items) {
      detail::SequenceImpl& sequence = *Access::impl(*item.sequence);
      sequence.after_forward(item.tokens.size());
      if (is_exact(impl_->model, *impl_->backend)) continue;
      sequence.root =
          kv::adapted_key(page_root(*cache, *impl_->backend), sequence.adapter.fingerprint());
    }
  });
}

std::string_view Runner::backend_name() const noexcept { return impl_->backend->name(); }
std::size_t Runner::working_memory() const noexcept { return impl_->decoder.scratch_bytes(); }

}  // namespace drywood
