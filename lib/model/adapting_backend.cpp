#include "model/adapting_backend.hpp"

#include "base/error.hpp"
#include "codec/weights.hpp"
#include "model/forward_pass.hpp"

namespace drywood {
namespace {

// The same scratch memory serves `add_low_rank_plainly`.
static_assert(3 * sizeof(kernels::LowRankInput) >= codec::max_rank * sizeof(float));

/// A model of format version 2 runs on any backend by the fallback, but an adapter's A does not.
void require_adapter_features(const Backend& backend, const Matrix& base) {
  const BackendFeatures has = backend.features();
  if (!codec::is_quantized(base.format)) return;
  if (has.quantized_weights && (has.long_spans || base.span == codec::group_size) &&
      (has.conditioning || base.column_factors == nullptr)) {
    return;
  }
  fail(ErrorCode::unsupported,
       "the {} backend cannot run this model's adapters, which need int8 weights with long spans "
       "and conditioning; the built-in backends can",
       quote(backend.name()));
}

}  // namespace

AdaptingBackend::AdaptingBackend(Backend& backend, std::size_t max_rows)
    : ForwardingBackend({std::shared_ptr<Backend>(), &backend}),
      features_(backend.features()),
      scratch_(3 * max_rows * sizeof(kernels::LowRankInput)) {
  adapters_.reserve(max_rows);
  runs_.reserve(max_rows);
  for (std::size_t i = 0; i < updates_.inner.size(); ++i) {
    updates_.inner[i] = scratch_.as<kernels::LowRankInput>() + i * max_rows;
  }
}

void AdaptingBackend::clear() noexcept {
  adapters_.clear();
  any_ = false;
  pass_ = nullptr;
}

void AdaptingBackend::add_row(const AdapterImpl* adapter) {
  adapters_.push_back(adapter);
  any_ = any_ || adapter != nullptr;
}

void AdaptingBackend::begin_layer(const ForwardPass& pass, std::size_t index,
                                  const LayerWeights& weights) noexcept {
  pass_ = any_ ? &pass : nullptr;
  layer_ = index;
  weights_ = &weights;
}

/// Calls `visit(first row, rows, the adapter's layer)`. The pass drops rows in the middle of a
/// layer, so they are looked up for each operation.
template <class Visit>
void AdaptingBackend::for_each_run(std::size_t rows, const Visit& visit) const {
  for (std::size_t first = 0, end = 0; first < rows; first = end) {
    const AdapterImpl* adapter = adapters_[pass_->origin(first)];
    const std::size_t limit = std::min(rows, first + LowRankUpdates::max_run_rows);
    while (end < limit && adapters_[pass_->origin(end)] == adapter) ++end;
    if (adapter != nullptr) visit(first, end - first, adapter->layers[layer_]);
  }
}

bool AdaptingBackend::select(std::size_t rows, const std::array<const Matrix*, 3>& bases) {
  if (pass_ == nullptr) return false;
  std::array<std::optional<std::size_t>, 3> roles;
  for (std::size_t i = 0; i < bases.size(); ++i) {
    for (std::size_t role = 0; role < std::size(adapted_matrices); ++role) {
      if (bases[i] == &(weights_->*adapted_matrices[role].second)) roles[i] = role;
    }
  }
  runs_.clear();
  for_each_run(rows, [&](std::size_t first, std::size_t count, const AdapterImpl::Layer& layer) {
    LowRankUpdates::Run run{first, count};
    bool changes = false;
    for (std::size_t i = 0; i < roles.size(); ++i) {
      if (!roles[i] || layer.matrices[*roles[i]].a.rows == 0) continue;
      run.weights[i] = &layer.matrices[*roles[i]];
      changes = true;
    }
    if (changes) runs_.push_back(run);
  });
  updates_.bases = bases;
  updates_.runs = runs_;
  return !runs_.empty();
}

Status AdaptingBackend::linear(const LinearOp& op) {
  if (!select(op.rows, {op.weights})) return inner().linear(op);
  if (features_.low_rank == &inner()) return inner().linear(with_updates(op));
  return guard([&] {
    require_adapter_features(inner(), *op.weights);
    unwrap(inner().linear(op));
    add_low_rank_plainly(inner(), op, runs_, scratch_.as<float>());
  });
}

Status AdaptingBackend::dense(const DenseOp& op) {
  Status status = inner().dense(op);
  for (std::size_t role = 0; role < std::size(adapted_dense) && pass_ != nullptr; ++role) {
    if (op.weights.data() != (weights_->*adapted_dense[role].second).values.data()) continue;
    for_each_run(
        op.rows, [&](std::size_t first, std::size_t rows, const AdapterImpl::Layer& layer) {
          if (!status || layer.dense[role].empty()) return;
          status =
              inner().dense({layer.dense[role], op.inputs, op.bias, rows, op.in + first * op.inputs,
                             op.out + first * (op.weights.size() / op.inputs)});
        });
  }
  return status;
}

// The default bodies of the fused operations come back to `linear` above.

Status AdaptingBackend::qkv(const QkvOp& op) {
  if (!select(op.cache.rows.size(), {op.query, op.key, op.value})) return inner().qkv(op);
  return features_.low_rank == &inner() ? inner().qkv(with_updates(op)) : Backend::qkv(op);
}

Status AdaptingBackend::ffn(const FfnOp& op) {
  if (!select(op.rows, {op.gate, op.up, op.down})) return inner().ffn(op);
  return features_.low_rank == &inner() ? inner().ffn(with_updates(op)) : Backend::ffn(op);
}

}  // namespace drywood
