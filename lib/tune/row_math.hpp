// The loops of a training step that walk along one row, on the widest vectors that the CPU has.
// Unlike the kernels, they are not bit-exact across machines. A name with `d_` holds the gradient
// of the loss by the values of that name.
#pragma once

#include <cstddef>
#include <cstdint>

#include "drywood/backend.hpp"

namespace drywood::tune {

/// out = a + b. `out` may be either.
void add(const float* a, const float* b, std::size_t size, float* out) noexcept;

float dot(const float* a, const float* b, std::size_t size) noexcept;

/// sums += d_values * (values - bias), where `bias` may be null. If each value is a parameter times
/// something, plus the bias, this is the gradient by the parameter's logarithm.
void add_products(const float* d_values, const float* values, const float* bias, std::size_t size,
                  float* sums) noexcept;

/// Overwrites `d_out` with the gradient by `in`.
void norm_backward(const Norm& norm, const float* in, float* d_out) noexcept;

/// out = activation(gate) * up, or without the product if `up` is null.
void activate(Activation activation, const float* gate, const float* up, std::size_t size,
              float* out) noexcept;

/// Overwrites `d_out` with the gradient by `gate`, and fills `d_up` unless `up` is null.
void activate_backward(Activation activation, const float* gate, const float* up, std::size_t size,
                       float* d_out, float* d_up) noexcept;

void softmax(float* values, std::size_t size) noexcept;

/// Overwrites `d_shares` with the gradient by what `softmax` made `shares` from.
void softmax_backward(const float* shares, std::size_t size, float* d_shares) noexcept;

/// The KL divergence of the student's distribution from the teacher's, given their logits. The
/// student's are yet to be capped, if `cap` is not 0. Overwrites `teacher` with `weight` times the
/// gradient by `student`. `scratch` has room for two rows.
double divergence(const float* student, float* teacher, std::size_t size, float cap, float weight,
                  float* scratch) noexcept;

/// A random gradient by `logits`, which are yet to be capped, with the covariance diag(p) - p pᵀ.
/// That of a sampled token's log probability has the same, but is mostly tiny and sometimes large.
void draw_fisher_gradient(const float* logits, std::size_t size, float cap, std::uint64_t seed,
                          float* d_logits) noexcept;

}  // namespace drywood::tune
