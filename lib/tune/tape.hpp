// Reverse-mode differentiation of `ForwardPass`: one backward rule for each operation.
#pragma once

#include <deque>
#include <functional>
#include <span>
#include <vector>

#include "model/forward_pass.hpp"
#include "tune/products.hpp"

namespace drywood::tune {

/// Receives a matrix's input and the gradient by its output, for `rows` consecutive positions or,
/// for an expert's, for the rows that chose it.
using GradientObserver = std::function<void(const Matrix& matrix, std::size_t rows, const float* in,
                                            const float* d_out)>;

/// Receives the gradient by the output of a whole mixture of experts.
using MixtureObserver = std::function<void(const float* d_out)>;

/// A backend that runs one whole sequence and records a backward rule for each operation. The fused
/// operations keep their default bodies, so only the primitives need rules. Attention is in float
/// and uses no pages.
///
/// The forward pass reuses its buffers, so a rule keeps a copy of the values that it needs. The
/// gradients lie in buffers that mirror those of the activations. A rule adds to the gradients by
/// its inputs, and zeroes the gradient by what its operation overwrote.
class Tape final : public ForwardingBackend, public ElementwiseOps {
 public:
  /// All must outlive the tape. `backend` runs what has no matrix, apart from attention and
  /// activations, and it embeds.
  Tape(Products& products, std::shared_ptr<Backend> backend, Executor& executor);

  /// Allocates zeroed gradients for a buffer that the operations will write.
  void track(const Buffer& activations);
  /// The gradient by the activation at this address, which lies in a tracked buffer.
  float* gradient_of(const float* activation) const;

  /// Records the operations of `forward` and runs their rules in reverse. By its end `forward`
  /// must have set the gradient by its result. After an exception the tape is unusable.
  void differentiate(const std::function<void()>& forward, const GradientObserver& observer,
                     const MixtureObserver& mixture_observer = {});

  /// Call it before a layer runs. `shared_kv` is where it leaves its keys and values for later
  /// layers, or finds those of an earlier one, and null if it does neither.
  void begin_layer(const LayerWeights& weights, float* shared_kv, float* d_shared_kv) noexcept;

  /// While it records, the product with this matrix is not computed, because nothing reads it.
  void skip_product(const Matrix* matrix) noexcept { skipped_ = matrix; }

  std::string_view name() const noexcept override { return "tape"; }
  Status norm(const NormOp& op) override;
  Status linear(const LinearOp& op) override;
  Status rope(const RopeOp& op) override;
  Status gate(const GateOp& op) override;
  Status kv_write(const KvWriteOp& op) override;
  Status attention(const AttentionOp& op) override;
  Status dense(const DenseOp& op) override;
  Status convolve(const ConvolutionOp& op) override;
  Status recur(const RecurrenceOp& op) override;
  Status experts(const ExpertsOp& op) override;
  void scale(std::span<float> values, float factor) override;
  void scale_rows(std::span<float> values, std::span<const float> factors) override;
  void gather(std::span<const float* const> rows, std::size_t width, float* out) override;
  void decay(std::span<float> steps, std::span<const float> bias, const float* rates,
             float* decays) override;
  void note_routing(const ExpertsSpec& spec, std::span<const float> logits) override;
  void add(std::span<float> sums, const float* values) override;
  void soft_cap(std::span<float> values, float cap) override;

 private:
  /// The `ExpertsOp` that is running.
  struct Mixture {
    ExpertsOp op{};
    const ExpertRows* expert = nullptr;  ///< The one whose products come next. Null outside it.
    float* chosen = nullptr;             ///< These two are as in `route_backward`.
    float* d_scores = nullptr;
  };

  void record_gathering(const float* in);
  void record_weighting(const float* out);
  void record(std::function<void()> rule);
  float* temporary(std::size_t size);
  const float* save(const float* values, std::size_t size);
  void backward_product(const LinearOp& op, const float* in);
  template <class Body>
  void for_ranges(std::size_t size, const Body& body);

  Products& products_;
  Executor& executor_;
  std::vector<std::pair<std::span<const float>, Buffer>> tracked_;
  std::deque<std::vector<float>> temporaries_;  ///< Kept between calls, to reuse their memory.
  std::size_t temporaries_used_ = 0;
  const Matrix* skipped_ = nullptr;
  KvWriteOp written_;  ///< The keys and values for the next attention, if it has its own.
  float* shared_kv_ = nullptr;
  float* d_shared_kv_ = nullptr;
  std::span<const ExpertWeights> experts_;
  Mixture mixture_;

  // The state of a call of `differentiate`.
  bool recording_ = false;
  std::vector<std::function<void()>> rules_;
  /// The last rule is that of a product with this input, whose copy the next product may share.
  const float* last_input_ = nullptr;
  const float* last_copy_ = nullptr;
  const GradientObserver* observer_ = nullptr;
  const MixtureObserver* mixture_observer_ = nullptr;
};

}  // namespace drywood::tune
