// The loops of calibration and tuning that walk along one row, on the widest vectors that the CPU
// has and with the same bits on all. A name with `d_` holds the gradient of the loss by the values
// of that name.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "drywood/backend.hpp"

namespace drywood::tune {

float dot(const float* a, const float* b, std::size_t size) noexcept;

/// NaN counts as larger than all.
float largest_magnitude(const float* values, std::size_t size) noexcept;

/// sums += factor * values.
void add_multiple(float factor, const float* values, std::size_t size, float* sums) noexcept;
/// The same for `count` groups of 32 values that lie back to back, each with its own factor.
void add_group_multiples(const float* factors, const float* groups, std::size_t count,
                         float* sums) noexcept;

/// sums += values * values.
void add_squares(const float* values, std::size_t size, float* sums) noexcept;

/// Overwrites `d_out` with the gradient by `in`.
void norm_backward(const Norm& norm, const float* in, float* d_out) noexcept;

/// out = activation(gate) * up, or without the product if `up` is null.
void activate(Activation activation, const float* gate, const float* up, std::size_t size,
              float* out) noexcept;

/// Overwrites `d_out` with the gradient by `gate`, and fills `d_up` unless `up` is null.
void activate_backward(Activation activation, const float* gate, const float* up, std::size_t size,
                       float* d_out, float* d_up) noexcept;

/// What one row gives to one value channel of a `RecurrenceOp`, and the gradients by that.
struct ChannelRow {
  float value;
  float decay;
  float strength;
  float d_out;
  float d_value;
  float d_decay;     ///< It is added to,
  float d_strength;  ///< and so is this.
  float recalled;    ///< Scratch: what the state before the row recalls for its key.
};

/// The backward pass of one channel, whose state is a vector of `size`. `inputs` has the rows'
/// queries and then their keys, and their gradients are added to `d_inputs`. `scratch` has room for
/// two more vectors than there are rows.
void channel_backward(bool delta_rule, std::span<ChannelRow> rows, std::size_t size,
                      const float* inputs, float* d_inputs, float* scratch) noexcept;

/// `sink`, if not null, is one more value, whose probability is left out.
void softmax(float* values, std::size_t size, const float* sink = nullptr) noexcept;

/// Overwrites `d_probabilities` with the gradient by the input of `softmax`.
void softmax_backward(const float* probabilities, std::size_t size,
                      float* d_probabilities) noexcept;

/// The KL divergence of the student's distribution from the teacher's, given their logits.
/// Overwrites `teacher` with `weight` times the gradient by `logits`. `scratch` has room for a row.
double divergence(const float* logits, float* teacher, std::size_t size, float weight,
                  float* scratch) noexcept;

/// A random gradient by `logits` whose covariance is the Fisher information, diag(p) - p pᵀ. The
/// gradient of a sampled token's log probability has the same covariance, but needs more draws,
/// because it is mostly tiny and sometimes large.
void draw_fisher_gradient(const float* logits, std::size_t size, std::uint64_t seed,
                          float* d_logits) noexcept;

}  // namespace drywood::tune
