// The one definition of what a model computes. Inference (`Decoder`), calibration (`LayerRunner`)
// and training (`tune::Tape`) all run it, and differ only in the operations that they give it.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "base/memory.hpp"
#include "model/model_impl.hpp"

namespace drywood {

/// The steps that are too cheap to be operations of a `Backend`, so that every backend has them.
/// They are virtual because training must record them.
class ElementwiseOps {
 public:
  virtual ~ElementwiseOps() = default;
  virtual void scale(std::span<float> values, float factor);
  virtual void add(std::span<float> sums, const float* values);
  /// x = cap * tanh(x / cap).
  virtual void soft_cap(std::span<float> values, float cap);
};

/// Where a layer's keys and values lie in the pages of `ForwardPass::rows`.
struct LayerCache {
  KvType type = KvType::f16;
  std::size_t offset = 0;  ///< In bytes.
};

/// Holds the activations of a batch of rows, one for each token. It allocates only when it is made.
class ForwardPass {
 public:
  /// The first three must outlive it.
  ForwardPass(const ModelImpl& model, Backend& backend, ElementwiseOps& elementwise,
              std::size_t max_rows);
  /// Its owner often holds the operations too, and moving both would leave the references behind.
  ForwardPass(const ForwardPass&) = delete;
  ForwardPass& operator=(const ForwardPass&) = delete;

  void clear() noexcept;
  /// The last layer drops a row that needs no logits, once it has stored its keys and values.
  void add_row(std::size_t position, bool needs_logits = true);
  /// Before a layer runs, the caller points each row at the pages for that layer.
  std::span<KvRow> rows() noexcept { return rows_; }
  /// The residual stream: [rows][hidden].
  std::span<float> state() noexcept { return {state_, rows_.size() * model_.config.hidden}; }
  /// The memory of all activations, which includes the state.
  const Buffer& activations() const noexcept { return buffer_; }
  std::size_t backend_bytes() const noexcept { return backend_bytes_; }

  void embed(std::span<const Token> tokens);
  /// `weights` need not be the model's own: calibration brings float and rounded ones.
  void run_layer(std::size_t index, const LayerWeights& weights, const LayerCache& cache = {});
  /// Writes [count][vocabulary] logits, for the rows from `first` on.
  void logits(const Matrix& head, std::size_t first, std::size_t count, float* out);

  // Parts of `run_layer`, between which calibration rounds matrices.

  void run_sublayer(std::size_t index, const LayerWeights& weights, Sublayer sublayer,
                    const LayerCache& cache = {});
  /// The end of a sublayer: applies its output matrix to `in`, and adds the result to the state.
  void project_output(std::size_t index, const LayerWeights& weights, Sublayer sublayer,
                      const float* in);

 private:
  void attention(std::size_t index, const LayerWeights& weights, const LayerCache& place);
  void feed_forward(const LayerSpec& layer, const LayerWeights& weights);
  void add_branch(const ResidualSpec& residual, const Norm& post_norm);
  void keep_logit_rows(std::size_t query_width) noexcept;

  const ModelImpl& model_;
  Backend& backend_;
  ElementwiseOps& elementwise_;
  bool backend_has_ffn_out_;
  std::size_t backend_bytes_ = 0;
  std::vector<KvRow> rows_;
  std::vector<Token> positions_;
  std::vector<std::size_t> logit_rows_;
  Buffer buffer_;
  float* state_ = nullptr;
  float* branch_ = nullptr;            ///< A sublayer's output, unless its residual rule is plain.
  std::array<float*, 2> rotations_{};  ///< Each row's cosines and sines, for each RoPE.
  float* queries_ = nullptr;
  float* attended_ = nullptr;
  float* scratch_ = nullptr;
};

}  // namespace drywood
