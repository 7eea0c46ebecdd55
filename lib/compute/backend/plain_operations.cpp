// The default bodies of the primitives that few models need. As plain loops, they define the exact
// results, and the reference backend keeps them.
#include <algorithm>
#include <array>

#include "backend/backends.hpp"
#include "base/cpu.hpp"
#include "base/fused.hpp"
#include "codec/scalar.hpp"

namespace drywood {
namespace {

/// One value channel's column of a state.
class StateColumn {
 public:
  StateColumn(const RecurrenceOp& op, std::size_t channel, std::byte* const* pages)
      : op_(op), channel_(channel), head_(channel / op.value_size) {
    for (std::size_t i = 0; i < op.key_size && pages != nullptr; ++i) state_[i] = at(pages, i);
  }

  void save(std::byte* const* pages) const {
    for (std::size_t i = 0; i < op_.key_size; ++i) at(pages, i) = state_[i];
  }

  /// Takes in one row, and returns its output.
  float advance(std::size_t row) {
    const std::size_t first = row * op_.key_stride + key_head_of(op_, head_) * op_.key_size;
    const float* key = op_.keys + first;
    const float value = op_.values[row * op_.value_heads * op_.value_size + channel_];
    const float decay = op_.decays[row * op_.value_heads + head_];
    const float change = (op_.delta_rule ? value - recall(key) * decay : value) *
                         op_.strengths[row * op_.value_heads + head_];
    for (std::size_t i = 0; i < op_.key_size; ++i) {
      state_[i] = exact::fma(change, key[i], exact::fma(state_[i], decay, codec::state_floor));
    }
    const float out = recall(op_.queries + first);
    return op_.skip != nullptr ? exact::fma(value, op_.skip[head_], out) : out;
  }

 private:
  float& at(std::byte* const* pages, std::size_t i) const {
    float* slice = floats_at(pages, op_.slices[channel_ / codec::lanes]);
    return slice[i * codec::lanes + channel_ % codec::lanes];
  }

  float recall(const float* key) const {
    float sum = 0;
    for (std::size_t i = 0; i < op_.key_size; ++i) sum = exact::fma(state_[i], key[i], sum);
    return sum;
  }

  const RecurrenceOp& op_;
  std::size_t channel_;
  std::size_t head_;
  std::array<float, codec::max_head_size> state_{};
};

}  // namespace

Status Backend::dense(const DenseOp& op) {
  const FloatMode mode;
  const std::size_t outputs = op.weights.size() / op.inputs;
  for (std::size_t i = 0; i < op.rows * outputs; ++i) {
    op.out[i] = codec::lane_dot(op.weights.subspan(i % outputs * op.inputs, op.inputs),
                                op.in + i / outputs * op.inputs);
    if (op.bias != nullptr) op.out[i] += op.bias[i % outputs];
  }
  return {};
}

Status Backend::convolve(const ConvolutionOp& op) {
  const FloatMode mode;
  for (std::size_t r = 0; r < op.rows; ++r) {
    for (std::size_t c = op.first; c < op.first + op.channels; ++c) {
      float sum = op.bias != nullptr ? op.bias[c] : 0;
      for (std::size_t tap = 0; tap < op.taps; ++tap) {
        sum = exact::fma(op.weights[tap * op.width + c], op.inputs[r * op.taps + tap][c], sum);
      }
      op.out[r * op.channels + c - op.first] = codec::gated(sum, nullptr, op.activation);
    }
  }
  return {};
}

Status Backend::recur(const RecurrenceOp& op) {
  const FloatMode mode;
  const std::size_t width = op.value_heads * op.value_size;
  for (std::size_t channel = 0; channel < width; ++channel) {
    std::size_t row = 0;
    std::size_t written = 0;
    for (const StateRun& run : op.runs) {
      StateColumn column(op, channel, run.pages);
      for (std::size_t done = 1; done <= run.rows; ++done) {
        const float out = column.advance(row++);
        if (done > run.replayed) op.out[written++ * width + channel] = out;
        for (const StateRun::Save& save : run.saves) {
          if (save.rows == done) column.save(save.pages);
        }
      }
    }
  }
  return {};
}

}  // namespace drywood
