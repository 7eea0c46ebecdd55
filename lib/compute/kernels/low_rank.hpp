// The second product of a LoRA adapter. It has as many columns as the rank, often half a group, so
// `matmul` would read twice the bytes, and reading them is most of the cost.
#pragma once

#include "kernels/elementwise.hpp"

namespace drywood::kernels {

/// One row. If `Quads` is not 0, it is the task's count, and the inputs stay in registers.
template <class Isa, std::size_t Quads>
void add_low_rank_row(const LowRankTask& task, const LowRankInput& in, float* out) {
  using Row = Elementwise<Isa>;
  constexpr std::size_t bytes_ahead = 1024;
  const std::size_t quads = Quads != 0 ? Quads : task.quads;
  std::int8_t values[Quads != 0 ? Quads : codec::max_rank / quad][2][quad];
  std::memcpy(values, in.quads, quads * sizeof values[0]);
  const float scale = in.scale;
  const std::byte* codes = task.codes;
  const float* scales = task.scales;
  for (std::size_t left = task.outputs; left > 0; left -= lesser(left, lanes), out += lanes) {
    typename Isa::Ints positive{};
    typename Isa::Ints negative{};
    DRYWOOD_UNROLL(4)
    for (std::size_t k = 0; k < quads; ++k, codes += lanes * quad) {
      prefetch(codes + bytes_ahead);
      const auto weights = Isa::load_quads(codes);
      positive = Isa::dot_unsigned(positive, weights, values[k][0]);
      negative = Isa::dot_unsigned(negative, weights, values[k][1]);
    }
    // Both sums are below 2^24, so their difference is exact.
    const auto sums = Isa::to_floats(positive) - Isa::to_floats(negative);
    Row::store_up_to(out, left, Row::load_up_to(out, left) + sums * Isa::splat(scale * *scales++));
  }
}

template <class Isa>
void add_low_rank(const LowRankTask& task) {
  constexpr std::size_t usual = 16 / quad;
  for (std::size_t r = 0; r < task.rows; ++r) {
    float* out = task.out + r * task.out_stride;
    task.quads == usual ? add_low_rank_row<Isa, usual>(task, task.in[r], out)
                        : add_low_rank_row<Isa, 0>(task, task.in[r], out);
  }
}

}  // namespace drywood::kernels
