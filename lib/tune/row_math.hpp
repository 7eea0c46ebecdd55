// The loops of calibration and tuning that walk along one row, on the widest vectors that the CPU
// has and with the same bits on all. A name with `d_` holds the gradient of the loss by the values
// of that name.
#pragma once

#include <cstddef>
#include <cstdint>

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

void softmax(float* values, std::size_t size) noexcept;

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
