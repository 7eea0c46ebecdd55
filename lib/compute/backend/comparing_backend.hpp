// A backend that runs each operation on a candidate and on the reference backend, and compares
// them.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "drywood/backend.hpp"

namespace drywood {

/// The candidate's results are the ones passed on, so each operation is compared on the inputs that
/// it would really have. A difference fails the operation.
class ComparingBackend final : public ForwardingBackend {
 public:
  /// Without a tolerance, every bit must match.
  ComparingBackend(std::shared_ptr<Backend> candidate, std::optional<double> tolerance);

  static constexpr std::size_t all = SIZE_MAX;
  /// Compares only the next `operations` operations. After those, the candidate runs alone.
  void compare_next(std::size_t operations) noexcept { to_compare_ = operations; }

  std::string_view name() const noexcept override { return inner().name(); }
  BackendFeatures features() const noexcept override { return inner().features(); }
  Result<std::size_t> reserve(const BackendLimits& limits) override;

  // The operations that the decoder calls.
  Status embed(const EmbedOp& op) override;
  Status norm(const NormOp& op) override;
  Status linear(const LinearOp& op) override;
  Status attention(const AttentionOp& op) override;
  Status rope(const RopeOp& op) override;
  Status gate(const GateOp& op) override;
  Status dense(const DenseOp& op) override;
  Status convolve(const ConvolutionOp& op) override;
  Status recur(const RecurrenceOp& op) override;
  Status qkv(const QkvOp& op) override;
  Status ffn(const FfnOp& op) override;
  Status experts(const ExpertsOp& op) override;
  Status logits(const LogitsOp& op) override;

 private:
  struct Rows {
    const char* operation;
    float* data;
    std::size_t count;
    std::size_t width;
    bool added_to = false;
  };

  bool should_compare() noexcept { return to_compare_ != 0 && to_compare_-- != 0; }
  template <class Op>
  Status run_both(Status (Backend::*call)(const Op&), const Op& op, const Rows& out);
  void compare(const Rows& found, std::span<const float> expected,
               std::span<const float> before = {}) const;
  std::vector<float> read_through_attention(const QkvOp& op, const float* queries);

  std::shared_ptr<Backend> reference_;
  std::optional<double> tolerance_;
  std::size_t to_compare_ = all;
};

}  // namespace drywood
