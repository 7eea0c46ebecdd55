#include "drywood/quantizer.hpp"

#include <algorithm>

#include "base/access.hpp"
#include "base/checked.hpp"
#include "base/memory.hpp"
#include "base/thread_pool.hpp"
#include "model/dw_model.hpp"
#include "quantize/rounding.hpp"

namespace drywood {
namespace {

/// Counts rounded weights for the host, and stops the work when the host says so.
class ProgressMeter {
 public:
  ProgressMeter(const ProgressCallback& callback, const ModelImpl& model) : callback_(callback) {
    for (const NamedMatrix& named : model.matrices) {
      total_ += named.matrix.rows * named.matrix.columns;
    }
  }

  void advance(std::string_view stage, std::uint64_t weights) {
    done_ += weights;
    if (callback_ && !callback_({stage, done_, total_})) {
      fail(ErrorCode::cancelled, "quantizing was cancelled");
    }
  }

 private:
  const ProgressCallback& callback_;
  std::uint64_t done_ = 0;
  std::uint64_t total_ = 0;
};

/// Works in bands of rows, so that progress is steady and the source never stays in memory.
Buffer round_matrix(const ModelImpl& model, const NamedMatrix& source, const Matrix& target,
                    Executor& executor, ProgressMeter& meter) {
  constexpr std::size_t weights_per_thread = std::size_t{1} << 21;
  const std::string name = source.id.name();
  const codec::TileLayout layout(target.format, target.rows, target.columns);
  const Rounder rounder(target);
  const std::size_t band =
      ceil_div(weights_per_thread, codec::lanes * target.columns) * executor.concurrency();
  const std::size_t row_bytes = source.stored.bytes.size() / target.rows;
  Buffer out(layout.bytes);
  for (std::size_t first = 0; first < layout.tiles; first += band) {
    parallel_try(executor, std::min(band, layout.tiles - first), [&](std::size_t i, std::size_t) {
      if (rounder.round_tile(source.matrix, first + i, out.data())) return;
      fail(ErrorCode::corrupt, "{}: tensor {} holds a weight that is not finite, or above 1e30",
           model.name, quote(name));
    });
    const std::size_t row = first * codec::lanes;
    const std::size_t rows = std::min(band * codec::lanes, target.rows - row);
    source.stored.release(source.stored.bytes.subspan(row * row_bytes, rows * row_bytes));
    meter.advance(name, rows * target.columns);
  }
  // Each band of a matrix that lies by column reads all of it back in.
  source.stored.release(source.stored.bytes);
  return out;
}

/// Writing over one of the source's own files would destroy the float model.
void check_output(const std::filesystem::path& source, const std::filesystem::path& output) {
  std::error_code ignored;
  if (output.extension() == ".dw" || !std::filesystem::exists(output, ignored)) return;
  for (const auto& entry : std::filesystem::directory_iterator(source, ignored)) {
    if (!std::filesystem::equivalent(entry.path(), output, ignored)) continue;
    fail(ErrorCode::invalid_argument, "{}: this file belongs to the source. Name a .dw file",
         display(output));
  }
}

}  // namespace

Quantizer::Quantizer(QuantizeOptions options) noexcept : options_(std::move(options)) {}

Result<QuantizeReport> Quantizer::run(const std::filesystem::path& source,
                                      const std::filesystem::path& output) const {
  return guard([&] {
    const WeightFormat layer_format = codec::quantized_format(options_.bits);
    const WeightFormat head_format = codec::quantized_format(
        options_.head_bits != 0 ? options_.head_bits : std::max(options_.bits, 6));
    const std::shared_ptr<Executor> executor = choose_executor(options_.executor, options_.threads);
    const Model opened = unwrap(Model::open(source));
    const ModelImpl& model = *Access::impl(opened);
    if (model.info.quantized) {
      fail(ErrorCode::invalid_argument,
           "{}: this model is already quantized. Give the Hugging Face folder that it came from",
           model.name);
    }
    check_output(source, output);

    std::vector<Matrix> targets;
    for (const NamedMatrix& named : model.matrices) {
      targets.push_back({.format = named.id.layer ? layer_format : head_format,
                         .rows = named.matrix.rows,
                         .columns = named.matrix.columns,
                         .levels = default_levels});
    }
    ProgressMeter meter(options_.progress, model);
    const std::unique_ptr<DwWriter> writer = begin_dw(output, model, targets);
    std::uint64_t weight_bytes = 0;
    for (const NamedVector& named : model.vectors) weight_bytes += named.values.size_bytes();
    for (std::size_t i = 0; i < targets.size(); ++i) {
      const Buffer tiles = round_matrix(model, model.matrices[i], targets[i], *executor, meter);
      writer->append(tiles.bytes());
      weight_bytes += tiles.size();
    }
    writer->commit();
    return QuantizeReport{.bytes = writer->file_bytes(),
                          .parameters = model.info.parameters,
                          .bits_per_weight = 8 * static_cast<double>(weight_bytes) /
                                             static_cast<double>(model.info.parameters)};
  });
}

}  // namespace drywood
