// Causal attention over one whole sequence in float, and its gradients.
#pragma once

#include <cstddef>

#include "drywood/host.hpp"

namespace drywood::tune {

struct AttentionInput {
  std::size_t rows;
  std::size_t heads;
  std::size_t kv_heads;
  std::size_t head_size;
  std::size_t window;  ///< 0 is no limit.
  float scale;
  const float* queries;  ///< [rows][heads][head_size]
  const float* keys;     ///< [rows][kv_heads][head_size], like the values.
  const float* values;
  const float* sinks = nullptr;  ///< As in `AttentionOp`.
};

struct AttentionGradients {
  float* queries;
  float* keys;
  float* values;
};

void attend(const AttentionInput& in, float* out, Executor& executor);

/// Computes the probabilities again, because storing them would take more memory than all other
/// activations.
void attend_backward(const AttentionInput& in, const float* d_out, const AttentionGradients& d_in,
                     Executor& executor);

}  // namespace drywood::tune
