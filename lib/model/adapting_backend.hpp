// Applies each row's LoRA adapter. It stands between the forward pass and the real backend, and
// knows a layer's matrices by their addresses, so the pass itself needs no knowledge of adapters.
#pragma once

#include <vector>

#include "model/adapter_impl.hpp"

namespace drywood {

class ForwardPass;

/// Without an adapter among the rows, it only hands each operation on. Only the constructor
/// allocates.
class AdaptingBackend final : public ForwardingBackend {
 public:
  /// `backend` must outlive it.
  AdaptingBackend(Backend& backend, std::size_t max_rows);

  std::size_t scratch_bytes() const noexcept { return scratch_.size(); }

  void clear() noexcept;
  /// Follows `ForwardPass::add_row`. `adapter` may be null.
  void add_row(const AdapterImpl* adapter);
  /// Call it before `pass` runs a layer.
  void begin_layer(const ForwardPass& pass, std::size_t index,
                   const LayerWeights& weights) noexcept;

  std::string_view name() const noexcept override { return inner().name(); }
  BackendFeatures features() const noexcept override { return features_; }

  Status linear(const LinearOp& op) override;
  Status dense(const DenseOp& op) override;
  Status qkv(const QkvOp& op) override;
  Status ffn(const FfnOp& op) override;
  Status experts(const ExpertsOp& op) override { return inner().experts(op); }
  Status logits(const LogitsOp& op) override { return inner().logits(op); }

 private:
  template <class Visit>
  void for_each_run(std::size_t rows, const Visit& visit) const;
  /// Fills `updates_` for an operation on these matrices, and says whether it has any.
  bool select(std::size_t rows, const std::array<const Matrix*, 3>& bases);
  template <class Op>
  Op with_updates(Op op) const noexcept {
    op.updates = &updates_;
    return op;
  }

  BackendFeatures features_;
  std::vector<const AdapterImpl*> adapters_;  ///< By `ForwardPass::origin`.
  bool any_ = false;
  const ForwardPass* pass_ = nullptr;  ///< Null until a layer begins with an adapter in it.
  std::size_t layer_ = 0;
  const LayerWeights* weights_ = nullptr;
  Buffer scratch_;
  std::vector<LowRankUpdates::Run> runs_;
  LowRankUpdates updates_;
};

}  // namespace drywood
