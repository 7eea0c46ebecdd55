// The second product of a LoRA adapter. It has as many columns as the rank, often half a group, so
// `matmul` would read twice the bytes, and reading them is most of the cost.
#pragma once

#include "kernels/elementwise.hpp"

namespace drywood::kernels {

template <class Isa>
void add_low_rank(const LowRankTask& task) {
  using Row = Elementwise<Isa>;
  constexpr std::size_t quad_bytes = lanes * quad;
  constexpr std::size_t bytes_ahead = 1024;
  const std::size_t quads = task.quads;
  const std::byte* codes = task.codes;
  for (std::size_t first = 0; first < task.outputs; first += lanes, codes += quads * quad_bytes) {
    for (std::size_t r = 0; r < task.rows; ++r) {
      const LowRankInput& in = task.in[r];
      typename Isa::Ints positive{};
      typename Isa::Ints negative{};
      for (std::size_t k = 0; k < quads; ++k) {
        __builtin_prefetch(codes + k * quad_bytes + bytes_ahead);
        const auto weights = Isa::load_quads(codes + k * quad_bytes);
        positive = Isa::dot_unsigned(positive, weights, in.quads[k][0]);
        negative = Isa::dot_unsigned(negative, weights, in.quads[k][1]);
      }
      // Both sums are below 2^24, so their difference is exact.
      const auto update = (Isa::to_floats(positive) - Isa::to_floats(negative)) *
                          Isa::splat(in.scale * task.scales[first / lanes]);
      float* out = task.out + r * task.out_stride + first;
      const std::size_t left = task.outputs - first;
      Row::store_up_to(out, left, Row::load_up_to(out, left) + update);
    }
  }
}

}  // namespace drywood::kernels
