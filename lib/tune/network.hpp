// The decoder's forward pass over one sequence with its activations kept, and the way back.
#pragma once

#include <array>
#include <functional>
#include <initializer_list>
#include <span>
#include <vector>

#include "tune/attention.hpp"
#include "tune/products.hpp"
#include "tune/student.hpp"

namespace drywood::tune {

/// Writes the teacher's logits for `count` positions from `first`. Positions come in order.
using TeacherLogits = std::function<void(std::size_t first, std::size_t count, float* logits)>;

/// Is shown a matrix's input and the gradient by its output, for `rows` positions in a row.
using Observer = std::function<void(const Matrix& matrix, std::size_t rows, const float* in,
                                    const float* d_out)>;

/// It computes what `Decoder` does, except that attention is in float.
class Network {
 public:
  /// How many layers' activations it has room for.
  enum class Depth { all_layers, one_layer };

  /// All must outlive this. `backend` embeds, norms and turns.
  Network(const Student& student, Products& products, Backend& backend, Executor& executor,
          std::size_t max_rows, Depth depth = Depth::all_layers);

  /// Returns the student's mean KL divergence from the teacher over all positions, and overwrites
  /// `gradient` with its gradient by the student's parameters. It needs `all_layers`.
  double run(std::span<const Token> tokens, const TeacherLogits& teacher,
             std::span<float> gradient);

  // The same a step at a time, in place on the `state` of `max_rows` positions.

  void advance(std::size_t layer, float* state);
  /// Turns the last state into the gradient by it, going back from random gradients by the logits
  /// whose covariance is the Fisher information of the student's predictions.
  void probe_head(float* state, std::uint64_t seed, const Observer& observer);
  /// Turns the gradient by a layer's output into that by its input, `in`.
  void probe_layer(std::size_t layer, const float* in, float* d_state, const Observer& observer);

 private:
  /// Fills `d_logits_` from `logits_`, which hold `rows` positions from `first`.
  using Loss = std::function<void(std::size_t first, std::size_t rows)>;

  /// What a layer keeps for the way back. What is cheap is computed again instead.
  struct Tape {
    float *in, *query, *key, *value, *attended, *output, *middle, *gate, *up, *down;
  };

  /// A matrix, what it gave, and the gradient by that.
  struct Projection {
    const Matrix& matrix;
    const float* out;
    const float* d_out;
  };

  float* allocate(std::size_t rows, std::size_t width);
  const Tape& tape_of(std::size_t index) const { return tapes_[index % tapes_.size()]; }
  std::size_t load(const float* from, float* to, const Observer* observer);
  void embed();
  void forward_layer(std::size_t index, float* out);
  void run_head(const Loss& loss);
  void backward_ffn(std::size_t index);
  void backward_attention(std::size_t index);
  void backward_embedding(const Matrix& table, std::span<const Token> tokens, float scale);

  // Parts of the forward pass. Each fills scratch, and the way back calls it again.
  const float* normed(const Norm& norm, std::size_t rows, const float* in);
  AttentionInput attention_input(std::size_t index);
  const float* activated(const Tape& tape);

  void add_branch(const Norm& post_norm, const float* branch, const float* in, float* out);
  const float* backward_branch(const Norm& post_norm, const float* branch);
  void turn(std::size_t index, std::size_t heads, bool back, float* data);
  void backward_linear(std::size_t rows, const float* in, std::span<const Projection> projections,
                       float* d_in);
  void backward_norm(const Norm& norm, std::size_t rows, const float* in, const float* out,
                     float* d_out);
  void backward_into_state(const Norm& norm, const float* in);
  void add_gradient(std::span<const float> scales, const float* bias, std::size_t rows,
                    const float* values, const float* d_values);
  template <class Body>
  void for_rows(std::size_t rows, const Body& body);

  const Student& student_;
  const Description& d_;
  const Weights& weights_;
  Products& products_;
  Backend& backend_;
  Executor& executor_;
  Activation activation_;
  std::vector<Token> positions_;
  std::vector<Buffer> buffers_;
  std::vector<Tape> tapes_;
  std::array<std::array<float*, 2>, 2> turns_{};  ///< For each RoPE: forth, and back.
  float *final_, *normed_, *queries_, *keys_, *inner_, *logits_, *d_logits_, *row_scratch_;
  float *d_state_, *d_branch_, *d_normed_, *d_queries_, *d_keys_, *d_values_, *d_inner_, *d_up_;

  // Of the running call.
  std::span<const Token> tokens_;
  std::size_t rows_ = 0;
  float* gradient_ = nullptr;           ///< Only in `run`.
  const Observer* observer_ = nullptr;  ///< Only in a probe.
};

}  // namespace drywood::tune
