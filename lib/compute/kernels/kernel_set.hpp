// Every kernel is written once, over an instruction-set trait `Isa` whose vectors have 16 lanes.
// A lane is always one output, so the machine's vector width never changes a result.
//
//   Floats   + - * /, splat, load, store, load_halves, store_halves, fma, abs, max, min,
//            sum and largest (over the lanes), largest_of_each, keep_first, zero_where_below,
//            times_power_of_two, hadamard, store_rounded
//   Ints     32-bit sums: zero when value-initialised; add, to_floats
//   Quads    4 bytes a lane. load_quads gives them as stored. look_up, unpack_quintets,
//            unpack_sextets and load_octets give weights of 4, 5, 6 and 8 bits, biased for a Run.
//            gather_top_bits makes 32 bytes for look_up from the top bits of the nibbles of 96
//   Scales   a signed factor a lane: load_scales, from bytes that look_up_scales may have made
//   Offsets  a signed factor a lane for each half of a group: load_offsets, add_offsets
//   Run      a sum of biased weights times activations: store_group, begin_run, add_to_run,
//            end_run. With `wide_runs` it has 32 bits and covers a group of any weights. Otherwise
//            it has 16 bits and covers a group of values within ±16 or half a group within ±32, and
//            8-bit weights take dot_signed. With `wide_runs`, begin_half_run starts half a group
//   fold_scales     optional: weights times their scales, plus 128, for one run over a span
//   dot_words       without `wide_runs`, products of two bytes of a quad (load_words) with 16-bit
//                   values (widen_quads), in a sum that end_words finishes
//   dot_unsigned    one quad of products with values from 0 to 127
//
// Constants say how much fits the registers: `direct_rows` and `panel_rows` of activations,
// `queries`, and the `tiles` (vectors of outputs) that each broadcast value serves. More than
// `direct_rows` rows are worth a panel. Two tiles that are read side by side are prefetched
// `paired_blocks_ahead`. A trait with `own_rows` brings its own `multiply_rows` (see
// tile_products.hpp), and needs no add, begin_half_run, end_run or dot_signed.
//
// portable.cpp is the plain statement of each, and float_lanes.hpp has most of `Floats` for the
// others. `Isa` must be local to its file, which makes every instantiation local too.
#pragma once

#include "kernels/attention.hpp"
#include "kernels/elementwise.hpp"
#include "kernels/kernels.hpp"
#include "kernels/kv_write.hpp"
#include "kernels/low_rank.hpp"
#include "kernels/matmul.hpp"
#include "kernels/recurrence.hpp"

namespace drywood::kernels {

template <class Isa>
constexpr KernelSet make_kernel_set(const char* name) {
  static_assert(Isa::queries <= max_queries);
  return {.name = name,
          .queries = Isa::queries,
          .panel_rows = Isa::panel_rows,
          .norm = Elementwise<Isa>::norm,
          .layer_norm = Elementwise<Isa>::layer_norm,
          .quantize = Elementwise<Isa>::quantize,
          .matmul = matmul<Isa>,
          .rope = Elementwise<Isa>::rope,
          .gate = Elementwise<Isa>::gate,
          .write_key = write_key<Isa>,
          .write_value = write_value<Isa>,
          .attend = attend<Isa>,
          .merge_segments = merge_segments<Isa>,
          .dense = Elementwise<Isa>::dense,
          .convolve = convolve<Isa>,
          .recur = recur<Isa>,
          .add_low_rank = add_low_rank<Isa>};
}

}  // namespace drywood::kernels
