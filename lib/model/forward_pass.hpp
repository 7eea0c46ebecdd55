// The one definition of what a model computes. Inference (`Decoder`), calibration (`LayerRunner`)
// and training (`tune::Tape`) all run it, and differ only in the operations that they give it.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "base/memory.hpp"
#include "model/expert_router.hpp"
#include "model/model_impl.hpp"
#include "model/recurrent_mixer.hpp"

namespace drywood {

/// Where a layer's memory lies: its keys and values in the pages of `ForwardPass::rows`, or its
/// states in those of `ForwardPass::add_states`.
struct LayerCache {
  KvType type = KvType::f16;
  std::size_t offset = 0;  ///< In bytes.
  const kv::StateLayout::Layer* states = nullptr;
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
  /// A row that needs no logits is dropped once the last layer that has a memory has stored it.
  void add_row(std::size_t position, bool needs_logits = true);
  /// Says what recurrent layers do for the next sequence among the rows. Without any such call, the
  /// rows are one sequence from its start, and nothing is stored.
  void add_states(const kv::StatePass& pass) { passes_.push_back(pass); }
  /// The index that a row had before any was dropped.
  std::size_t origin(std::size_t row) const noexcept { return origins_[row]; }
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
  /// Runs one recurrent layer for a pass that only replays the log.
  void replay(std::size_t index, const kv::StatePass& pass, const kv::StateLayout::Layer& states);
  /// Writes [count][vocabulary] logits, for the rows from `first` on.
  void logits(const Matrix& head, std::size_t first, std::size_t count, float* out);

  // Parts of `run_layer`, between which calibration rounds matrices.

  void run_sublayer(std::size_t index, const LayerWeights& weights, Sublayer sublayer,
                    const LayerCache& cache = {});
  /// The end of a sublayer: applies its output matrix to `in`, and adds the result to the state.
  void project_output(std::size_t index, const LayerWeights& weights, Sublayer sublayer,
                      const float* in);
  /// What follows a layer's last sublayer.
  void finish_layer(std::size_t index, const LayerWeights& weights);

 private:
  void attention(std::size_t index, const LayerWeights& weights, const LayerCache& place);
  void project_heads(const AttentionSpec& spec, const LayerWeights& weights, const KvLayer& cache);
  void grow_queries(const AttentionSpec& spec);
  void convolution(const LayerSpec& layer, const LayerWeights& weights, const LayerCache& place);
  void recurrence(const LayerSpec& layer, const LayerWeights& weights, const LayerCache& place);
  void mix(const RecurrentMixer::Step& step);
  void dense_ffn(const LayerSpec& layer, const LayerWeights& weights, float* out);
  void mixture(const LayerSpec& layer, const LayerWeights& weights);
  void layer_input(std::size_t index, const LayerWeights& weights);
  void add_branch(const ResidualSpec& residual, const Norm& post_norm);
  void keep_logit_rows(float* more, std::size_t width) noexcept;
  void allocate(std::size_t max_rows);

  // Operations on all rows. A norm is applied to each of `parts` parts of a row.
  void normalize(const Norm& norm, const float* in, float* out, std::size_t parts = 1);
  /// What a fused operation must still apply of the norm before a sublayer.
  Norm fused_norm(const LayerSpec& layer, const Norm& norm);
  void project(const Matrix& matrix, const float* in, float* out);
  void project(const DenseWeights& weights, const float* in, float* out);
  void gate(float* gate, const float* up, std::size_t width, Activation activation);
  std::span<float> all_rows(float* rows, std::size_t width) const noexcept {
    return {rows, rows_.size() * width};
  }
  /// Call it before a matrix is read whose checksum waits for its first use.
  void check(const Matrix& matrix) const;

  const ModelImpl& model_;
  Backend& backend_;
  ElementwiseOps& elementwise_;
  bool backend_has_ffn_out_;
  std::size_t last_with_memory_ = 0;  ///< The layers after it only read the memory of others.
  std::size_t backend_bytes_ = 0;
  std::vector<KvRow> rows_;
  std::vector<Token> positions_;
  std::vector<std::size_t> logit_rows_;
  std::vector<std::size_t> origins_;
  std::vector<kv::StatePass> passes_;
  std::vector<const float*> gathered_;
  Buffer buffer_;
  float* state_ = nullptr;
  float* branch_ = nullptr;  ///< A sublayer's output, unless it is added to the state at once.
  std::array<float*, 2> rotations_{};  ///< Each row's cosines and sines, for each RoPE.
  float* queries_ = nullptr;           ///< Or another input of a mixer.
  float* attended_ = nullptr;          ///< What a mixer gives its output matrix.
  float* scratch_ = nullptr;
  float* normed_ = nullptr;  ///< The normalized state, where no fused operation makes it.
  float* gates_ = nullptr;
  float* steps_ = nullptr;  ///< Or a router's logits.
  float* decays_ = nullptr;
  float* embedded_ = nullptr;      ///< For per-layer inputs: the state before the first layer,
  float* layer_inputs_ = nullptr;  ///< and the tokens' per-layer embeddings, by `origin`.
  RecurrentMixer::Buffers mixer_buffers_;
  RecurrentMixer mixer_;
  ExpertRouter router_;
};

}  // namespace drywood
