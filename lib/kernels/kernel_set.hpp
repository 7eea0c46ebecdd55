// Every kernel is written once, over an instruction-set trait `Isa` whose vectors have 16 lanes.
// A lane is always one output, so the machine's vector width never changes a result.
//
//   Floats   + - * /, splat, load, store, load_halves, store_halves, fma, abs, max, min,
//            sum and largest (over the lanes), keep_first, times_power_of_two, store_rounded
//   Ints     32-bit sums: zero when value-initialised; add, to_floats
//   Quads    4 bytes a lane: load_quads, look_up (4-bit codes), unpack_sextets (6-bit codes)
//   Scales   a signed factor a lane: load_scales, unit_scales
//   Run      the sum over 4 quads of biased levels times activations, which fits 16 bits:
//            begin_run, add_to_run, end_run
//   dot_signed, dot_unsigned    one quad of full-range products
//
// portable.cpp is the plain statement of each. `Isa` must be local to its file, which makes every
// instantiation local too.
#pragma once

#include "kernels/attention.hpp"
#include "kernels/elementwise.hpp"
#include "kernels/kernels.hpp"
#include "kernels/matmul.hpp"

namespace drywood::kernels {

template <class Isa>
constexpr KernelSet make_kernel_set(const char* name) {
  return {.name = name,
          .norm = Elementwise<Isa>::norm,
          .layer_norm = Elementwise<Isa>::layer_norm,
          .quantize = Elementwise<Isa>::quantize,
          .matmul = matmul<Isa>,
          .rope = Elementwise<Isa>::rope,
          .gate = Elementwise<Isa>::gate,
          .write_key = write_key<Isa>,
          .write_value = write_value<Isa>,
          .attend = attend<Isa>};
}

}  // namespace drywood::kernels
