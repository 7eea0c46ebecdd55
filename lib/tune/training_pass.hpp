// Gradients through a model, for one sequence at a time.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "tune/sequence_state.hpp"
#include "tune/tape.hpp"

namespace drywood::tune {

/// Writes the teacher's logits for `count` positions from `first`. Positions come in order.
using TeacherLogits = std::function<void(std::size_t first, std::size_t count, float* logits)>;

/// Uses gradient checkpointing (Chen et al., 2016): on the way back, each layer runs again from its
/// input, so only one layer's activations are ever in memory. After an exception it is unusable.
class TrainingPass {
 public:
  /// All must outlive this.
  TrainingPass(const ModelImpl& model, Products& products, std::shared_ptr<Backend> backend,
               Executor& executor, std::size_t max_rows);

  /// Returns the model's mean KL divergence from the teacher over all positions, and shows its
  /// gradient at each matrix to `observer`.
  double run(std::span<const Token> tokens, const TeacherLogits& teacher,
             const GradientObserver& observer);

  // The same a step at a time, in place on a sequence of `max_rows` positions, for a caller that
  // keeps the layers' inputs and brings the weights.

  void forward_layer(std::size_t index, const LayerWeights& weights, const SequenceState& sequence);
  /// Replaces the last state with the gradient by it. The gradients by the logits are random, with
  /// the Fisher information of the model's predictions as their covariance.
  void backward_head(const Matrix& head, float* state, std::uint64_t seed,
                     const GradientObserver& observer);
  /// Replaces the gradient by a layer's output with that by its input, `in`.
  void backward_layer(std::size_t index, const LayerWeights& weights, const SequenceState& in,
                      const SequenceState& gradients, const GradientObserver& observer,
                      const MixtureObserver& mixture_observer);

 private:
  /// Writes the gradient by the `logits` of one position.
  using LossGradient = std::function<void(std::size_t position, const float* logits,
                                          float* d_logits, std::size_t worker)>;

  void run_layer(std::size_t index, const LayerWeights& weights, float* shared_kv);
  void differentiate_layer(std::size_t index, const LayerWeights& weights, float* shared_kv,
                           float* d_shared_kv, const GradientObserver& observer,
                           const MixtureObserver& mixture_observer = {});
  void start(std::size_t rows, const float* state);
  std::span<float> state_gradient() {
    return {tape_.gradient_of(pass_.state().data()), pass_.state().size()};
  }
  void differentiate_head(const Matrix& head, const TeacherLogits& teacher,
                          const LossGradient& loss, const GradientObserver& observer);

  const ModelImpl& model_;
  Executor& executor_;
  std::size_t max_rows_;
  SharedKv shared_;
  Tape tape_;
  ForwardPass pass_;
  Buffer logits_;
  std::vector<float> layer_inputs_;
  std::vector<float> loss_scratch_;  ///< A row of logits for each worker.
};

}  // namespace drywood::tune
