#include "quantize/round_model.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <tuple>
#include <vector>

#include "base/thread_pool.hpp"
#include "model/dw_model.hpp"
#include "quantize/widths.hpp"

namespace drywood {
namespace {

using codec::group_size;
using codec::nearest_integer;
static_assert(group_size == GgufGroup::size);

/// IQ4's codebook reaches -127. Of the divisors that bring it within our range, this one leaves its
/// most used entries nearest to integers.
constexpr float iq4_divisor = 4.42F;

/// The first of the values with the largest magnitude.
float first_peak(std::span<const float> values) noexcept {
  float peak = 0;
  for (const float value : values) peak = std::abs(value) > std::abs(peak) ? value : peak;
  return peak;
}

/// All integers in a range.
struct UniformCodebook {
  float lowest;
  float highest;

  float nearest(float value) const noexcept {
    const float whole = nearest_integer(value);
    const float raised = whole > lowest ? whole : lowest;
    return raised < highest ? raised : highest;
  }

  /// The squared error of rounding a group to multiples of `step`.
  float squared_error(const float* weights, float step) const noexcept {
    const float inverse = 1 / step;
    std::array<float, 4> sums{};  // A fixed order that compilers can vectorise.
    for (std::size_t i = 0; i < group_size; i += 4) {
      for (std::size_t j = 0; j < 4; ++j) {
        const float error = weights[i + j] - nearest(weights[i + j] * inverse) * step;
        sums[j] += error * error;
      }
    }
    return (sums[0] + sums[2]) + (sums[1] + sums[3]);
  }
};

/// The error is not smooth in the scale, and it dips where our step divides the file's step. So
/// this tries `trials` multiples of `unit`, from the smallest that clips no weight, and then twice
/// that smallest.
float best_group_scale(const float* weights, float unit, const UniformCodebook& codebook,
                       int trials) noexcept {
  const float finest = first_peak({weights, group_size}) / codebook.lowest / unit;
  const float first = std::max(std::floor(std::abs(finest)), 1.0F);
  float best = 0;
  float least = std::numeric_limits<float>::infinity();
  const auto attempt = [&](float size) {
    if (size > 127) return;
    const float scale = std::copysign(size, finest);
    const float error = codebook.squared_error(weights, scale * unit);
    if (error < least) std::tie(least, best) = std::pair(error, scale);
  };
  for (int trial = 0; trial < trials; ++trial) attempt(first + static_cast<float>(trial));
  attempt(std::max(nearest_integer(2 * std::abs(finest)), 1.0F));
  return best;
}

}  // namespace

bool MatrixRounder::keeps_codes(const GgufType& type, WeightFormat format) noexcept {
  return type.table != nullptr && format == WeightFormat::int4;
}

Matrix MatrixRounder::target_for(const GgufMatrix& source, WeightFormat format, std::size_t rows) {
  Matrix target{.format = format,
                .rows = rows,
                .columns = source.columns,
                .levels = default_codebook_for(format)};
  if (keeps_codes(*source.type, format)) {
    target.levels = *source.type->table;
    if (target.levels.front() >= -codec::codebook_bias) return target;
    for (std::int8_t& value : target.levels) {
      value = static_cast<std::int8_t>(nearest_integer(static_cast<float>(value) / iq4_divisor));
    }
  }
  return target;
}

MatrixRounder::MatrixRounder(const FloatModel& source, std::size_t index, const Matrix& target,
                             std::byte* out)
    : source_(source),
      index_(index),
      gguf_(source.gguf().empty() ? nullptr : &source.gguf()[index]),
      target_(target),
      writer_(target, out),
      plain_(target) {}

void MatrixRounder::round_row(std::size_t from, std::size_t to) const {
  std::vector<float> values(round_up(target_.columns, group_size));
  source_.read_row(index_, from, values.data());
  if (gguf_ != nullptr && gguf_->type->quantized()) {
    if (!codec::has_codebook(target_.format)) return match_grid(values, to);
    if (keeps_codes(*gguf_->type, target_.format) &&
        target_.levels == target_for(*gguf_, target_.format, 0).levels) {
      return keep_codes(gguf_->row(from), values, to);
    }
  }
  plain_.round_row(values, to, writer_);
}

void MatrixRounder::keep_codes(const std::byte* stored, std::span<const float> values,
                               std::size_t to) const {
  std::vector<codec::GroupValues> codes(values.size() / group_size);
  std::vector<float> wanted(codes.size());
  for (std::size_t g = 0; g < codes.size(); ++g) {
    codes[g] = gguf_->type->group(stored, g).codes;
    float products = 0;
    float squares = 0;
    for (std::size_t i = 0; i < group_size; ++i) {
      const float value = target_.levels[static_cast<std::uint8_t>(codes[g][i])];
      products += value * values[g * group_size + i];
      squares += value * value;
    }
    wanted[g] = squares > 0 ? products / squares : 0;
  }
  const float unit = std::abs(first_peak(wanted)) / 127;
  writer_.write_row_scale(to, unit);
  for (std::size_t g = 0; g < codes.size(); ++g) {
    writer_.write_group(to, g, codes[g], unit > 0 ? nearest_integer(wanted[g] / unit) : 0);
  }
}

void MatrixRounder::match_grid(std::span<const float> values, std::size_t to) const {
  const int bits = codec::format_bits(target_.format);
  const auto half = static_cast<float>(1 << (bits - 1));
  const UniformCodebook codebook{std::max(-half, -127.0F), half - 1};
  // A long search gains little at 8 bits, or for Q5_0, whose whole codebook fits in ours.
  const bool search = bits < 8 && gguf_->type->name != "Q5_0";
  // The largest group gets this as its smallest scale. A search needs room for larger ones below
  // 127.
  const float top = search ? 100 : 127;
  const float unit = std::abs(first_peak(values) / codebook.lowest) / top;
  writer_.write_row_scale(to, unit);
  for (std::size_t g = 0; g < values.size() / group_size; ++g) {
    const float* weights = &values[g * group_size];
    const float scale = unit > 0 ? best_group_scale(weights, unit, codebook, search ? 32 : 3) : 0;
    const float inverse = unit > 0 ? 1 / (scale * unit) : 0;
    codec::GroupValues codes;
    for (std::size_t i = 0; i < group_size; ++i) {
      codes[i] = static_cast<std::int8_t>(codebook.nearest(weights[i] * inverse));
    }
    writer_.write_group(to, g, codes, scale);
  }
}

/// Works in bands of rows, so that progress is steady and the source never stays in memory.
void round_matrix(const FloatModel& source, std::size_t index, const Matrix& target, std::byte* out,
                  Executor& executor, const ProgressMeter& meter, std::string_view stage) {
  constexpr std::size_t weights_per_thread = std::size_t{1} << 21;
  constexpr std::size_t tile = codec::lanes;
  const std::size_t band =
      ceil_div(weights_per_thread, tile * target.columns) * executor.concurrency() * tile;
  const SharedBytes& stored = source.model().matrices[index].stored;
  const std::size_t row_bytes = stored.bytes.size() / target.rows;
  const MatrixRounder rounder(source, index, target, out);
  for (std::size_t first = 0; first < target.rows; first += band) {
    const std::size_t end = std::min(first + band, target.rows);
    parallel_try(executor, ceil_div(end - first, tile), [&](std::size_t task, std::size_t) {
      const std::size_t start = first + task * tile;
      for (std::size_t r = start; r < std::min(start + tile, end); ++r) rounder.round_row(r, r);
    });
    stored.release(stored.bytes.subspan(first * row_bytes, (end - first) * row_bytes));
    meter.report(stage, end, target.rows);
  }
  source.release(index);  // If the matrix is stored by column, each band has read all of it.
}

std::uint64_t write_rounded(const FloatModel& source, const ModelImpl& plan,
                            const std::filesystem::path& path, Executor& executor,
                            const ProgressMeter& meter, std::string_view stage) {
  std::uint64_t total = 0;
  for (const NamedMatrix& named : plan.matrices) total += named.matrix.rows * named.matrix.columns;
  std::uint64_t done = 0;
  return write_dw(path, plan, [&](std::size_t index, std::span<std::byte> tiles) {
    const auto& [id, target, stored] = plan.matrices[index];
    const double before = ProgressMeter::fraction(done, total);
    done += target.rows * target.columns;
    round_matrix(source, index, target, tiles.data(), executor,
                 meter.part(before, ProgressMeter::fraction(done, total)),
                 stage.empty() ? id.name() : std::string(stage));
  });
}

Model make_proxy(const FloatModel& source, int bits, const std::filesystem::path& output,
                 Executor& executor, const ProgressMeter& meter) {
  const ScratchPath scratch(output);
  write_rounded(source, with_widths(source.model(), {.bits = bits}), scratch.path(), executor,
                meter, "copying");
  return unwrap(Model::open(scratch.path(), {.map = os::can_remove_mapped_files}));
}

QuantizeReport report_on(const ModelImpl& model, std::uint64_t bytes) {
  const WeightCount count = count_weights(model);
  return {.bytes = bytes,
          .parameters = count.parameters,
          .bits_per_weight = 8 * ProgressMeter::fraction(count.bytes, count.parameters),
          .kv_type = model.config.kv_type};
}

}  // namespace drywood
