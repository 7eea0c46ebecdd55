// Every operation as the plainest loops that give its exact result. Kernels are tested against it.
#include <algorithm>
#include <cmath>
#include <vector>

#include "backend/backends.hpp"
#include "backend/float_ops.hpp"
#include "backend/reference_attention.hpp"
#include "base/checked.hpp"
#include "base/fused.hpp"
#include "base/thread_pool.hpp"
#include "codec/scalar.hpp"
#include "codec/weights.hpp"

namespace drywood {
namespace {

/// One row of input, conditioned and quantized as `matrix` asks.
struct QuantizedRow {
  QuantizedRow(const Matrix& matrix, const float* in)
      : values(round_up(matrix.columns, codec::group_size)) {
    std::vector<float> padded(values.size());
    std::copy_n(in, matrix.columns, padded.begin());
    if (matrix.column_factors != nullptr) {
      for (std::size_t c = 0; c < matrix.columns; ++c) padded[c] *= matrix.column_factors[c];
      codec::hadamard_rotate(padded);
    }
    for (std::size_t first = 0; first < padded.size(); first += matrix.span) {
      scales.push_back(codec::quantize_span(
          {&padded[first], std::min(matrix.span, padded.size() - first)}, &values[first]));
    }
  }

  std::vector<std::int8_t> values;
  std::vector<float> scales;
};

void quantized_linear(const LinearOp& op, Executor& executor) {
  const Matrix& matrix = *op.weights;
  const std::size_t columns = round_up(matrix.columns, codec::group_size);
  std::vector<QuantizedRow> inputs;
  inputs.reserve(op.rows);
  for (std::size_t r = 0; r < op.rows; ++r) inputs.emplace_back(matrix, op.in + r * matrix.columns);

  parallel_try(executor, matrix.rows, [&](std::size_t output, std::size_t /*worker*/) {
    std::vector<std::int16_t> weights(columns);  // Level times group scale.
    for (std::size_t g = 0; g < columns / codec::group_size; ++g) {
      const codec::Levels levels = codec::read_levels(matrix, output, g);
      const std::int8_t scale = matrix.group_scales[codec::group_scale_index(matrix, output, g)];
      for (std::size_t c = 0; c < codec::group_size; ++c) {
        weights[g * codec::group_size + c] = static_cast<std::int16_t>(levels[c] * scale);
      }
    }
    for (std::size_t r = 0; r < op.rows; ++r) {
      float total = 0;
      std::size_t c = 0;
      for (const float scale : inputs[r].scales) {
        std::int32_t sum = 0;
        for (const std::size_t end = std::min(columns, c + matrix.span); c < end; ++c) {
          sum += weights[c] * inputs[r].values[c];
        }
        total = exact::fma(static_cast<float>(sum), scale, total);
      }
      total *= matrix.row_scales[output];
      if (matrix.bias != nullptr) total += matrix.bias[output];
      float& out = op.out[r * matrix.rows + output];
      out = op.accumulate ? out + total : total;
    }
  });
}

class ReferenceBackend final : public Backend {
 public:
  explicit ReferenceBackend(std::shared_ptr<Executor> executor) : executor_(std::move(executor)) {}

  std::string_view name() const noexcept override { return "reference"; }
  Executor* shared_executor() const noexcept override { return executor_.get(); }

  BackendFeatures features() const noexcept override {
    return {.exact = true,
            .float_weights = true,
            .quantized_weights = true,
            .long_spans = true,
            .conditioning = true,
            .int8_kv = true,
            .f16_kv = true,
            .f32_kv = true,
            .column_strides = true,
            .windows = true,
            .layer_norm = true,
            .head_norms = true,
            .gelu = true,
            .ungated_ffn = true,
            .ffn_out = true,
            .int5 = true};
  }

  Status embed(const EmbedOp& op) override {
    embed_rows(op);
    return {};
  }

  Status norm(const NormOp& op) override {
    const FloatMode mode;
    const std::size_t size = op.norm.gain.size();
    for (std::size_t r = 0; r < op.rows; ++r) {
      const std::span in(op.in + r * size, size);
      const std::span out(op.out + r * size, size);
      const float* bias = op.norm.bias;
      const float mean = bias != nullptr ? codec::lane_sum(in) / static_cast<float>(size) : 0;
      for (std::size_t c = 0; c < size; ++c) out[c] = in[c] - mean;
      const float variance = codec::lane_sum_of_squares(out) / static_cast<float>(size);
      const float factor = 1 / std::sqrt(variance + op.norm.epsilon);
      for (std::size_t c = 0; c < size; ++c) {
        out[c] = out[c] * factor * op.norm.gain[c];
        if (bias != nullptr) out[c] += bias[c];
      }
    }
    return {};
  }

  Status linear(const LinearOp& op) override {
    const FloatMode mode;
    return guard([&] {
      (codec::is_quantized(op.weights->format) ? quantized_linear : float_linear)(op, *executor_);
    });
  }

  Status rope(const RopeOp& op) override {
    const FloatMode mode;
    for (std::size_t h = 0; h < op.rows * op.heads; ++h) {
      const float* cosines = op.turns + h / op.heads * 2 * op.pairs;
      const float* sines = cosines + op.pairs;
      float* head = op.data + h * op.head_size;
      for (std::size_t i = 0; i < op.pairs; ++i) {
        const float a = head[i];
        const float b = head[i + op.pairs];
        head[i] = a * cosines[i] - b * sines[i];
        head[i + op.pairs] = b * cosines[i] + a * sines[i];
      }
    }
    return {};
  }

  Status gate(const GateOp& op) override {
    constexpr std::size_t step = 4096;
    parallel_for(*executor_, ceil_div(op.count, step), [&](std::size_t task, std::size_t) {
      for (std::size_t i = task * step; i < std::min(op.count, (task + 1) * step); ++i) {
        const float x = op.gate[i];
        const float z = op.activation == Activation::gelu
                            ? x * exact::fma(x * x, codec::gelu_cubic, codec::gelu_linear)
                            : x;
        op.gate[i] = x / (1 + codec::clamped_exp(-z));
        if (op.up != nullptr) op.gate[i] *= op.up[i];
      }
    });
    return {};
  }

  Status kv_write(const KvWriteOp& op) override {
    const FloatMode mode;
    reference_kv_write(op);
    return {};
  }

  Status attention(const AttentionOp& op) override {
    return guard([&] {
      (op.cache.type == KvType::f32 ? float_attention : reference_attention)(op, *executor_);
    });
  }

 private:
  std::shared_ptr<Executor> executor_;
};

}  // namespace

std::shared_ptr<Backend> make_reference_backend(std::shared_ptr<Executor> executor) {
  return std::make_shared<ReferenceBackend>(std::move(executor));
}

}  // namespace drywood
