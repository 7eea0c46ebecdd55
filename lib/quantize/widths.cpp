#include "quantize/widths.hpp"

#include <algorithm>
#include <queue>

#include "base/error.hpp"
#include "codec/tile_writer.hpp"
#include "model/dw_model.hpp"
#include "quantize/feedback_rounding.hpp"

namespace drywood {
namespace {

struct WiderFormat {
  WeightFormat from;
  WeightFormat to;
  double saving;  ///< The fall in the squared error, as a fraction of the squared weights.
};

constexpr std::array wider_formats{WiderFormat{WeightFormat::int3, WeightFormat::int4, 1.5e-2},
                                   WiderFormat{WeightFormat::int4, WeightFormat::int5, 3.9e-3},
                                   WiderFormat{WeightFormat::int5, WeightFormat::int6, 1.1e-3},
                                   WiderFormat{WeightFormat::int6, WeightFormat::int8, 3.3e-4}};

WeightFormat asked_format(const TensorId& id, const ModelConfig& config,
                          const QuantizeOptions& options) {
  // The per-layer embeddings are most of their file, and each row serves only one token.
  if (id.layer || id.part) return codec::quantized_format(options.bits != 0 ? options.bits : 4);
  if (options.head_bits != 0) return codec::quantized_format(options.head_bits);
  return codec::quantized_format(config.sensitive_embeddings ? 8 : std::max(options.bits, 6));
}

/// Changes the width of a matrix. With `folds`, one in a layer gets the scales that kernels can
/// fold into its values. That speeds up only prefill, in which the head has no part.
void set_format(NamedMatrix& named, WeightFormat format, bool folds) {
  Matrix& matrix = named.matrix;
  const bool calibrated = matrix.column_factors != nullptr;
  const bool nibbles = folds && named.id.layer && codec::format_bits(format) <= 5;
  matrix.format = format;
  matrix.levels = calibrated ? calibrated_codebook_for(format) : default_codebook_for(format);
  matrix.scaling = nibbles ? GroupScales::nibbles : GroupScales::bytes;
  matrix.scale_levels = nibbles ? nibble_scales : decltype(nibble_scales){};
}

/// Small models lose most to rounding, and a few megabytes cost them little, so the default effort
/// gives the layers 11/16 of a bit more for each weight, up to a limit. In a mixture they
/// would go to what every token reads, which is little, and so cost much of its speed.
std::uint64_t extra_bytes(const ModelImpl& plan) {
  constexpr std::uint64_t limit = 32'000'000;
  if (expert_share(plan.config) != 0) return 0;
  std::uint64_t weights = 0;
  for (const auto& [id, matrix, stored] : plan.matrices) {
    if (id.layer) weights += matrix.rows * matrix.columns;
  }
  return std::min(weights * 11 / 128, limit);
}

/// Widens matrices greedily, by at most `spare` bytes in all. One with a loss of 0 stays as it is.
void spend_bytes(std::span<NamedMatrix> matrices, std::span<const double> losses,
                 std::uint64_t spare, bool folds) {
  // The saving per byte, the matrix's index, the added bytes and the wider format.
  std::priority_queue<std::tuple<double, std::size_t, std::uint64_t, WeightFormat>> upgrades;
  const auto add_upgrade = [&](std::size_t index) {
    const Matrix& matrix = matrices[index].matrix;
    const auto* wider = std::ranges::find(wider_formats, matrix.format, &WiderFormat::from);
    if (wider == wider_formats.end() || !(losses[index] > 0)) return;
    NamedMatrix widened = matrices[index];
    set_format(widened, wider->to, folds);
    const std::size_t bytes = codec::tile_bytes(widened.matrix) - codec::tile_bytes(matrix);
    upgrades.emplace(losses[index] * wider->saving / static_cast<double>(bytes), index, bytes,
                     wider->to);
  };
  for (std::size_t index = 0; index < matrices.size(); ++index) add_upgrade(index);
  while (!upgrades.empty()) {
    const auto [saving, index, bytes, format] = upgrades.top();
    upgrades.pop();
    if (bytes > spare) continue;
    spare -= bytes;
    set_format(matrices[index], format, folds);
    add_upgrade(index);
  }
}

}  // namespace

ModelImpl with_widths(ModelImpl model, const QuantizeOptions& options) {
  for (auto& [id, matrix, stored] : model.matrices) {
    const WeightFormat format = asked_format(id, model.config, options);
    matrix = {.format = format,
              .rows = matrix.rows,
              .columns = matrix.columns,
              .levels = default_codebook_for(format)};
  }
  return model;
}

std::uint64_t allocate_widths(ModelImpl& plan, const QuantizeOptions& options,
                              std::span<const double> losses) {
  const bool balanced = options.effort == Effort::balanced;
  for (NamedMatrix& named : plan.matrices) {
    set_format(named, asked_format(named.id, plan.config, options), balanced);
  }
  if (options.size == 0 && options.bits != 0) return dw_bytes(plan);
  const std::uint64_t budget =
      options.size != 0 ? options.size : dw_bytes(plan) + (balanced ? extra_bytes(plan) : 0);

  std::vector<double> widenable(plan.matrices.size());
  for (std::size_t i = 0; i < plan.matrices.size(); ++i) {
    auto& [id, matrix, stored] = plan.matrices[i];
    if (!id.layer) {
      // A table that is only looked up is not calibrated, so nothing is known of its loss.
      const bool calibrated = matrix.column_factors != nullptr;
      if (!calibrated || options.head_bits != 0 || plan.config.sensitive_embeddings) continue;
      set_format(plan.matrices[i], codec::quantized_format(std::max(options.bits, 4)), balanced);
    }
    if (!losses.empty()) widenable[i] = losses[i];
  }
  const std::uint64_t least = dw_bytes(plan);
  if (least > budget) {
    fail(ErrorCode::invalid_argument,
         "size: expected at least {} bytes for this model and these options, found {}. Raise it, "
         "or prune the model",
         least, budget);
  }
  // Wider matrices can lengthen the numbers in the header, which shows only afterwards.
  const std::vector<NamedMatrix> narrowest = plan.matrices;
  for (std::uint64_t spare = budget - least;; plan.matrices = narrowest) {
    spend_bytes(plan.matrices, widenable, spare, balanced);
    const std::uint64_t bytes = dw_bytes(plan);
    if (bytes <= budget) return budget;
    spare -= std::min(spare, bytes - budget);
  }
}

}  // namespace drywood
