// The steps of a forward pass that are too cheap to be operations of a `Backend`.
#pragma once

#include <span>

#include "drywood/host.hpp"

namespace drywood {

struct ExpertsSpec;

/// Every backend has them, since the library runs them itself. They are virtual because training
/// must record them.
class ElementwiseOps {
 public:
  /// With an executor, which must outlive it, it shares `soft_cap` among threads.
  explicit ElementwiseOps(Executor* executor = nullptr) noexcept : shared_(executor) {}
  virtual ~ElementwiseOps() = default;
  virtual void scale(std::span<float> values, float factor);
  /// `values` has one row for each factor.
  virtual void scale_rows(std::span<float> values, std::span<const float> factors);
  virtual void add(std::span<float> sums, const float* values);
  /// Copies `width` values from each of `rows`.
  virtual void gather(std::span<const float* const> rows, std::size_t width, float* out);
  /// x = cap * tanh(x / cap).
  virtual void soft_cap(std::span<float> values, float cap);
  /// step = softplus(step + bias), and then decay = exp(rate * step). `steps` has rows as long as
  /// `bias`.
  virtual void decay(std::span<float> steps, std::span<const float> bias, const float* rates,
                     float* decays);
  /// Tells which logits gave the weights of the next `ExpertsOp`.
  virtual void note_routing(const ExpertsSpec& /*spec*/, std::span<const float> /*logits*/) {}

 private:
  Executor* shared_;
};

}  // namespace drywood
