// Calibration's use of `ForwardPass`: one whole sequence at a time, with float or rounded weights,
// and with a view of what each matrix reads and writes.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "model/forward_pass.hpp"
#include "quantize/float_model.hpp"
#include "quantize/text_state.hpp"
#include "tune/products.hpp"

namespace drywood {

/// The built-in backend, except that it looks up rows in `source`, which must outlive it.
std::shared_ptr<Backend> make_source_backend(const FloatModel& source,
                                             const std::shared_ptr<Executor>& executor);

/// It is the pass's backend. The fused operations keep their default bodies, so every product goes
/// through `linear`. Matrices are quantized, or f32 and then multiplied at 12 bits. KV pages are
/// f16.
class LayerRunner final : private ForwardingBackend {
 public:
  /// The part of the forward pass to run.
  using Steps = std::function<void(ForwardPass&)>;

  struct Observers {
    /// Receives a matrix's input and its output, before that is added to anything.
    std::function<void(const LinearOp& op)> products{};
    /// Receives a mixture of experts once it has run.
    std::function<void(const ExpertsOp& op)> mixture{};
  };

  /// `source` must outlive this. Each sequence has `length` tokens.
  LayerRunner(const FloatModel& source, std::size_t length, std::shared_ptr<Executor> executor);

  /// The state that enters the first layer. `text` must outlive it.
  TextState embed_text(const Sequences& text);
  /// Reads the layer that the next steps belong to.
  FloatLayer open_layer(std::size_t index);
  /// Call it when the f32 matrices that it has run are gone.
  void close_layer() noexcept;

  // Each of these leaves the keys and values that its steps compute for later layers.

  /// Runs `steps` on `sequence`, whose residual stream changes only at the end.
  void advance(const tune::SequenceState& sequence, const Steps& steps,
               const Observers& observers = {nullptr, nullptr});
  /// The same on a copy of the residual stream. Experts run only if they have an observer.
  void observe(const tune::SequenceState& sequence, const Steps& steps, const Observers& observers);
  /// Runs `steps` on such a copy up to `matrix`, or to the first matrix if that is null, and
  /// returns that matrix's input. Experts do not count. The result is valid until the next call.
  const float* input_of(const Matrix* matrix, const tune::SequenceState& sequence,
                        const Steps& steps);
  /// The same up to the experts.
  const ExpertsOp& input_of_experts(const tune::SequenceState& sequence, const Steps& steps);

 private:
  enum class Mode { advance, observe, stop_at_matrix, stop_at_experts };

  void run(Mode mode, const tune::SequenceState& sequence, const Steps& steps,
           const Observers* observers);
  void run_until_stopped(Mode mode, const tune::SequenceState& sequence, const Steps& steps);

  std::string_view name() const noexcept override { return "calibration"; }
  Status linear(const LinearOp& op) override;
  Status kv_write(const KvWriteOp& op) override;
  Status attention(const AttentionOp& op) override;
  Status experts(const ExpertsOp& op) override;

  const FloatModel& source_;
  std::shared_ptr<Executor> executor_;
  tune::PackedProducts products_;
  ElementwiseOps elementwise_;
  ForwardPass pass_;
  tune::SharedKv shared_;
  Buffer pages_;
  std::vector<std::byte*> page_table_;
  std::vector<float> product_;
  const LayerSpec* layer_ = nullptr;
  std::size_t layer_index_ = 0;

  // The state of one call.
  Mode mode_ = Mode::advance;
  const Observers* observers_ = nullptr;
  float* shared_kv_ = nullptr;
  const Matrix* stop_at_ = nullptr;
  const float* input_ = nullptr;
  ExpertsOp mixture_;
};

}  // namespace drywood
