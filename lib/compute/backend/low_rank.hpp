// What LoRA adapters add to the products of an operation: B (A x), for the rows that have one.
// docs/formats.md defines the result.
#pragma once

#include <array>
#include <initializer_list>
#include <span>

#include "drywood/backend.hpp"
#include "kernels/kernels.hpp"

namespace drywood {

/// One adapter's pair of matrices for one matrix of the model.
struct LowRank {
  /// [rank][columns], or no rows for no update. For a quantized model it is int8 with the span and
  /// the conditioning of the model's matrix, so that both read the same quantized input.
  Matrix a;
  const std::byte* b = nullptr;     ///< As in `LowRankTask`; for a float model, [outputs][rank].
  const float* b_scales = nullptr;  ///< Null for a float model.
  std::span<const std::byte>
      next{};  ///< The bytes of the like pair in the next layer that has one.
};

struct detail::LowRankUpdates {
  /// Neighbouring rows with one adapter, which one task takes.
  struct Run {
    std::size_t first = 0;
    std::size_t rows = 0;
    std::array<const LowRank*, 3> weights{};  ///< For each of `bases`, or null.
  };
  static constexpr std::size_t max_run_rows = 16;

  std::array<const Matrix*, 3> bases{};  ///< The matrices of the operation.
  std::span<const Run> runs;
  std::array<kernels::LowRankInput*, 3> inner{};  ///< For each of `bases`, room for all rows.
};

using detail::LowRankUpdates;

/// The first half, in one parallel pass: multiplies `in` by the A of those of `bases` that read it.
void shrink_low_rank(const kernels::KernelSet& kernels, Executor& executor,
                     const LowRankUpdates* updates, std::initializer_list<const Matrix*> bases,
                     const kernels::ActivationGroup* in) noexcept;

/// `KernelSet::matmul`, and then the second half, while the outputs are in the CPU's cache. The
/// tasks' rows are the operation's from `first_row` on.
void adapted_matmul(const kernels::KernelSet& kernels, const LowRankUpdates& updates,
                    std::size_t first_row, const kernels::MatmulTask& task,
                    const kernels::MatmulTask* other) noexcept;

/// The definition of both halves, for any backend. It follows `backend.linear(op)`. `scratch` has
/// room for `max_run_rows` rows of `max_rank` floats.
void add_low_rank_plainly(Backend& backend, const LinearOp& op,
                          std::span<const LowRankUpdates::Run> runs, float* scratch);

}  // namespace drywood
