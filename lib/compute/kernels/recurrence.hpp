// The kernels of recurrent layers. A lane is one channel, and tokens pass one at a time, so no
// result depends on where a sequence was cut into chunks.
#pragma once

#include "kernels/elementwise.hpp"

namespace drywood::kernels {

template <class Isa>
void convolve(const ConvolutionOp& op, std::size_t row) {
  using Row = Elementwise<Isa>;
  const float* const* inputs = op.inputs + row * op.taps;
  for (std::size_t c = 0; c < op.channels; c += lanes) {
    const std::size_t left = op.channels - c;
    const std::size_t at = op.first + c;
    auto sum = op.bias != nullptr ? Row::load_up_to(op.bias + at, left) : Isa::splat(0);
    for (std::size_t tap = 0; tap < op.taps; ++tap) {
      sum = Isa::fma(Row::load_up_to(op.weights + tap * op.width + at, left),
                     Row::load_up_to(inputs[tap] + at, left), sum);
    }
    Row::store_up_to(op.out + row * op.channels + c, left, sum);
  }
}

/// The slice stays in L1 while the rows pass. The delta rule needs what the state recalls for a key
/// before it can update the state, so each row's pass also sums that for the next row.
template <class Isa, bool DeltaRule>
void recur_with(const RecurrenceTask& task) {
  using Floats = typename Isa::Floats;
  const std::size_t size = task.key_size;
  const Floats floor = Isa::splat(codec::state_floor);
  const float* from = task.from;
  float* const state = task.state;
  Floats recalled = Isa::splat(0);
  for (std::size_t i = 0; i < size && (DeltaRule || task.next != nullptr); ++i) {
    if (task.next != nullptr) prefetch(task.next + i * lanes);
    if constexpr (DeltaRule) {
      recalled = Isa::fma(Isa::load(from + i * lanes), Isa::splat(task.keys[i]), recalled);
    }
  }
  for (std::size_t r = 0; r < task.rows; ++r, from = state) {
    const float* query = task.queries + r * task.key_stride;
    const float* key = task.keys + r * task.key_stride;
    const float* next_key = r + 1 < task.rows ? key + task.key_stride : key;
    if (const std::size_t ahead = r + 2; ahead < task.rows) {
      prefetch(task.values + ahead * task.value_stride);
      if (task.out != nullptr) prefetch_to_write(task.out + ahead * task.value_stride);
      for (std::size_t i = 0; i < size; i += lanes) {
        prefetch(task.queries + ahead * task.key_stride + i);
        prefetch(task.keys + ahead * task.key_stride + i);
      }
    }
    const Floats value = Isa::load(task.values + r * task.value_stride);
    const Floats decay = Isa::splat(task.decays[r * task.head_stride]);
    const Floats change = (DeltaRule ? value - recalled * decay : value) *
                          Isa::splat(task.strengths[r * task.head_stride]);
    Floats out = recalled = Isa::splat(0);
    DRYWOOD_UNROLL(2)
    for (std::size_t i = 0; i < size; ++i) {
      const Floats decayed = Isa::fma(Isa::load(from + i * lanes), decay, floor);
      const Floats updated = Isa::fma(change, Isa::splat(key[i]), decayed);
      Isa::store(state + i * lanes, updated);
      out = Isa::fma(updated, Isa::splat(query[i]), out);
      if constexpr (DeltaRule) recalled = Isa::fma(updated, Isa::splat(next_key[i]), recalled);
    }
    if (task.skip != nullptr) out = Isa::fma(value, Isa::splat(*task.skip), out);
    if (task.out != nullptr) Isa::store(task.out + r * task.value_stride, out);
  }
}

template <class Isa>
void recur(const RecurrenceTask& task) {
  (task.delta_rule ? recur_with<Isa, true> : recur_with<Isa, false>)(task);
}

}  // namespace drywood::kernels
