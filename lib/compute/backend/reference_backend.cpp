// The reference backend: every operation as the plainest loops that give its exact result. The
// kernels are tested against it.
#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "backend/backends.hpp"
#include "backend/float_ops.hpp"
#include "base/checked.hpp"
#include "base/exact_math.hpp"
#include "base/fused.hpp"
#include "base/thread_pool.hpp"
#include "codec/scalar.hpp"
#include "codec/weights.hpp"

namespace drywood {
namespace {

using codec::block_size;
using codec::KvBlock;
using codec::Term;
using HeadFloats = std::array<float, codec::max_head_size>;
using HeadBytes = std::array<std::int8_t, codec::max_head_size>;

/// Stores one key or value, whose channel c belongs at element `index(c)` of `part`.
/// Returns its scale, which only int8 has.
template <class Index>
float store_head(KvType type, std::span<const float> in, std::byte* part, Index index) noexcept {
  HeadBytes rounded{};
  const float scale = type == KvType::int8 ? codec::quantize_span(in, rounded.data()) : 0;
  for (std::size_t c = 0; c < in.size(); ++c) {
    if (type == KvType::int8) {
      reinterpret_cast<std::int8_t*>(part)[index(c)] = rounded[c];
    } else if (type == KvType::f16) {
      reinterpret_cast<std::uint16_t*>(part)[index(c)] =
          exact::to_half(std::min(codec::largest_half, std::max(-codec::largest_half, in[c])));
    } else {
      reinterpret_cast<float*>(part)[index(c)] = in[c];
    }
  }
  return scale;
}

/// One query's attention.
class QueryAttention {
 public:
  QueryAttention(const AttentionOp& op, std::size_t row, std::size_t head)
      : op_(op),
        row_(op.cache.rows[row]),
        start_(window_start(op.cache, row_)),
        sink_(op.sinks != nullptr ? op.sinks + head : nullptr),
        kv_head_(head * op.cache.heads / op.heads),
        block_{op.cache.type, op.cache.head_size},
        query_(op.queries + (row * op.heads + head) * block_.head_size, block_.head_size),
        query_scale_(codec::quantize_span(query_, rounded_.data()) * op.scale) {}

  void run(float* out) const {
    std::size_t first = start_ / codec::segment_size * codec::segment_size;
    Partial whole = segment(first);
    const auto merge = [&](const Partial& next) {
      const float maximum = std::max(whole.maximum, next.maximum);
      const float old_factor = codec::clamped_exp(whole.maximum - maximum);
      const float new_factor = codec::clamped_exp(next.maximum - maximum);
      for (std::size_t c = 0; c < block_.head_size; ++c) {
        whole.totals[c] = whole.totals[c] * old_factor + next.totals[c] * new_factor;
      }
      whole.sum = whole.sum * old_factor + next.sum * new_factor;
      whole.maximum = maximum;
    };
    while ((first += codec::segment_size) < window_end(row_)) merge(segment(first));
    if (sink_ != nullptr) merge({*sink_, 1});
    for (std::size_t c = 0; c < block_.head_size; ++c) out[c] = whole.totals[c] / whole.sum;
  }

 private:
  struct Partial {
    float maximum = 0;
    float sum = 0;
    HeadFloats totals{};
  };

  template <class T>
  const T* part(std::size_t position, std::size_t offset) const {
    return reinterpret_cast<const T*>(kv_block_at(op_.cache, row_, kv_head_, position) + offset);
  }

  Partial segment(std::size_t first) const {
    std::array<float, codec::segment_size> storage{};
    const std::span weights(storage.data(), std::min(storage.size(), window_end(row_) - first));
    const std::size_t masked = std::max(start_, first) - first;  // These keep the weight 0.
    for (std::size_t i = masked; i < weights.size(); ++i) weights[i] = score(first + i);
    const std::span seen = weights.subspan(masked);
    Partial partial;
    partial.maximum = *std::max_element(seen.begin(), seen.end());
    for (float& weight : seen) weight = codec::clamped_exp(weight - partial.maximum);
    partial.sum = codec::lane_sum(weights);
    for (std::size_t i = masked / block_size * block_size; i < weights.size(); i += block_size) {
      const auto block = weights.subspan(i, std::min(block_size, weights.size() - i));
      if (block_.type == KvType::f16) {
        mix_halves(first + i, block, partial.totals);
      } else {
        mix_bytes(first + i, block, partial.totals);
      }
    }
    return partial;
  }

  float score(std::size_t position) const {
    const std::size_t slot = position % block_size;
    if (block_.type == KvType::f16) {
      const auto* keys = part<std::uint16_t>(position, 0);
      float sum = 0;
      for (std::size_t c = 0; c < query_.size(); ++c) {
        sum = exact::fma(query_[c], exact::from_half(keys[block_.key_index(slot, c)]), sum);
      }
      return sum * op_.scale;
    }
    const auto* keys = part<std::int8_t>(position, 0);
    std::int32_t sum = 0;
    for (std::size_t c = 0; c < query_.size(); ++c) {
      sum += rounded_[c] * keys[block_.key_index(slot, c)];
    }
    return static_cast<float>(sum) * part<float>(position, block_.key_scales_at())[slot] *
           query_scale_;
  }

  void mix_halves(std::size_t first, std::span<const float> weights, HeadFloats& totals) const {
    const auto* values = part<std::uint16_t>(first, block_.values_at());
    for (std::size_t slot = 0; slot < weights.size(); ++slot) {
      for (std::size_t c = 0; c < block_.head_size; ++c) {
        const float value = exact::from_half(values[block_.value_index(slot, c)]);
        totals[c] = exact::fma(weights[slot], value, totals[c]);
      }
    }
  }

  /// Adds one block of int8 values. Their scales are folded into the attention weights, which are
  /// then quantized like any activation.
  void mix_bytes(std::size_t first, std::span<const float> weights, HeadFloats& totals) const {
    const auto* values = part<std::int8_t>(first, block_.values_at());
    const auto* scales = part<float>(first, block_.value_scales_at());
    std::array<float, block_size> folded{};
    for (std::size_t slot = 0; slot < weights.size(); ++slot) {
      folded[slot] = weights[slot] * scales[slot];
    }
    std::array<std::int8_t, block_size> rounded{};
    const float scale = codec::quantize_span(folded, rounded.data());
    for (std::size_t c = 0; c < block_.head_size; ++c) {
      std::int32_t sum = 0;
      for (std::size_t slot = 0; slot < weights.size(); ++slot) {
        sum += rounded[slot] * values[block_.value_index(slot, c)];
      }
      totals[c] = exact::fma(static_cast<float>(sum), scale, totals[c]);
    }
  }

  const AttentionOp& op_;
  const KvRow& row_;
  std::size_t start_;
  const float* sink_;
  std::size_t kv_head_;
  KvBlock block_;
  std::span<const float> query_;
  HeadBytes rounded_{};
  float query_scale_;
};

void reference_kv_write(const KvWriteOp& op) noexcept {
  const KvLayer& cache = op.cache;
  const KvBlock block{cache.type, cache.head_size};
  for (std::size_t h = 0; h < cache.rows.size() * cache.heads; ++h) {
    const KvRow& row = cache.rows[h / cache.heads];
    const std::size_t slot = row.position % block_size;
    std::byte* at = kv_block_at(cache, row, h % cache.heads, row.position);
    const std::size_t size = cache.head_size;
    const float key_scale = store_head(cache.type, {op.keys + h * size, size}, at,
                                       [&](std::size_t c) { return block.key_index(slot, c); });
    const float value_scale =
        store_head(cache.type, {op.values + h * size, size}, at + block.values_at(),
                   [&](std::size_t c) { return block.value_index(slot, c); });
    if (cache.type == KvType::int8) {
      reinterpret_cast<float*>(at + block.key_scales_at())[slot] = key_scale;
      reinterpret_cast<float*>(at + block.value_scales_at())[slot] = value_scale;
    }
  }
}

void reference_attention(const AttentionOp& op, Executor& executor) {
  parallel_for(executor, op.cache.rows.size() * op.heads, [&](std::size_t h, std::size_t) {
    QueryAttention(op, h / op.heads, h % op.heads).run(op.out + h * op.cache.head_size);
  });
}

/// One row of input, conditioned and quantized as `matrix` asks.
struct QuantizedRow {
  QuantizedRow(const Matrix& matrix, const float* in)
      : span(matrix.span), values(round_up(matrix.columns, codec::group_size)) {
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

  /// The product with `integers` over the spans from column `first` to `end`.
  float product(std::span<const std::int16_t> integers, std::size_t first, std::size_t end) const {
    float total = 0;
    for (; first < end; first += span) {
      std::int32_t sum = 0;
      for (std::size_t c = first; c < std::min(end, first + span); ++c)
        sum += integers[c] * values[c];
      total = exact::fma(static_cast<float>(sum), scales[first / span], total);
    }
    return total;
  }

  std::size_t span;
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
    std::vector<std::int16_t> weights(columns);  // Codebook value times group scale.
    std::vector<std::int16_t> offsets(columns);
    for (std::size_t first = 0; first < columns; first += codec::group_size) {
      const std::size_t g = first / codec::group_size;
      const codec::GroupValues levels = codec::read_codebook_values(matrix, output, g);
      for (std::size_t half = 0; half < 2; ++half) {
        const int scale = codec::read_group_scale(matrix, output, g, half);
        const int offset = codec::read_group_scale(matrix, output, g, half, Term::offset);
        for (std::size_t c = half * codec::half_group; c < (half + 1) * codec::half_group; ++c) {
          weights[first + c] = static_cast<std::int16_t>(levels[c] * scale);
          offsets[first + c] = static_cast<std::int16_t>(offset);
        }
      }
    }
    for (std::size_t r = 0; r < op.rows; ++r) {
      float total = matrix.superblocks ? 0 : inputs[r].product(weights, 0, columns);
      for (std::size_t first = 0; matrix.superblocks && first < columns;
           first += codec::superblock_size) {
        const auto add = [&](const std::vector<std::int16_t>& integers, Term term) {
          total = exact::fma(
              inputs[r].product(integers, first, std::min(columns, first + codec::superblock_size)),
              codec::read_superblock_scale(matrix, output, first / codec::group_size, term), total);
        };
        add(weights, Term::scale);
        if (matrix.group_offsets) add(offsets, Term::offset);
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
    BackendFeatures all = common_features;
    all.float_weights = all.f32_kv = all.column_strides = true;
    return all;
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
      const float variance = codec::lane_dot(out, out.data()) / static_cast<float>(size);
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
        op.gate[i] =
            codec::gated(op.gate[i], op.up != nullptr ? op.up + i : nullptr, op.activation);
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
