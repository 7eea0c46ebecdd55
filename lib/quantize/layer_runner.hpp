// Calibration's use of `ForwardPass`: one whole sequence at a time, with float or rounded weights,
// and with a view of what each matrix reads and writes.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "model/forward_pass.hpp"
#include "quantize/float_model.hpp"
#include "tune/products.hpp"

namespace drywood {

/// It is the pass's backend. The fused operations keep their default bodies, so every product goes
/// through `linear`. Matrices are quantized, or f32 and then multiplied at 12 bits. KV pages are
/// f16.
class LayerRunner final : private ForwardingBackend {
 public:
  /// The part of the forward pass to run.
  using Steps = std::function<void(ForwardPass&)>;
  /// Receives a matrix's input and its output, before that is added to anything.
  using Observer = std::function<void(const Matrix& matrix, const float* in, const float* out)>;

  /// `source` must outlive this. Each sequence has `length` tokens.
  LayerRunner(const FloatModel& source, std::size_t length, std::shared_ptr<Executor> executor);

  /// The state that enters the first layer: a row for each token of each sequence.
  FloatMatrix embed(std::span<const std::vector<Token>> sequences);
  /// Runs `steps` on one sequence's `state`, which changes only at the end.
  void advance(float* state, const Steps& steps, const Observer& observer = {});
  /// Runs `steps` on a copy of `state` up to `matrix`, or to the first matrix if that is null, and
  /// returns that matrix's input. The result is valid until the next call.
  const float* input_of(const Matrix* matrix, const float* state, const Steps& steps);
  /// Call it when the f32 matrices that it has run are gone.
  void forget_weights() noexcept { products_.drop_copies(); }

 private:
  std::string_view name() const noexcept override { return "calibration"; }
  Status embed(const EmbedOp& op) override;
  Status linear(const LinearOp& op) override;

  const FloatModel& source_;
  std::shared_ptr<Executor> executor_;
  tune::PackedProducts products_;
  ElementwiseOps elementwise_;
  ForwardPass pass_;
  Buffer pages_;
  std::vector<std::byte*> page_table_;
  std::vector<float> product_;
  const Observer* observer_ = nullptr;  ///< Set by `advance`, and null in `input_of`.
  const Matrix* stop_at_ = nullptr;
  const float* input_ = nullptr;
};

}  // namespace drywood
