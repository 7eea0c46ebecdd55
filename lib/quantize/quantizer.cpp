#include "drywood/quantizer.hpp"

#include <algorithm>

#include "base/access.hpp"
#include "base/checked.hpp"
#include "base/memory.hpp"
#include "base/thread_pool.hpp"
#include "model/dw_model.hpp"
#include "quantize/block_rounding.hpp"
#include "quantize/import_plan.hpp"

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
template <class RoundTile>
Buffer round_matrix(const ModelImpl& model, const NamedMatrix& source, const Matrix& target,
                    Executor& executor, ProgressMeter& meter, const RoundTile& round_tile) {
  constexpr std::size_t weights_per_thread = std::size_t{1} << 21;
  const std::string name = source.id.name();
  const codec::TileLayout layout(target.format, target.rows, target.columns);
  const std::size_t band =
      ceil_div(weights_per_thread, codec::lanes * target.columns) * executor.concurrency();
  const std::size_t row_bytes = source.stored.bytes.size() / target.rows;
  Buffer out(layout.bytes);
  for (std::size_t first = 0; first < layout.tiles; first += band) {
    parallel_try(executor, std::min(band, layout.tiles - first), [&](std::size_t i, std::size_t) {
      if (round_tile(first + i, out.data())) return;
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

/// Writing over one of the source's own files would destroy it.
void check_output(const std::filesystem::path& source, const std::filesystem::path& output) {
  std::error_code ignored;
  if (is_gguf(output)) {
    fail(ErrorCode::invalid_argument, "{}: this would replace a GGUF file. Name a .dw file",
         display(output));
  }
  if (output.extension() == ".dw" || !std::filesystem::exists(output, ignored)) return;
  for (const auto& entry : std::filesystem::directory_iterator(source, ignored)) {
    if (!std::filesystem::equivalent(entry.path(), output, ignored)) continue;
    fail(ErrorCode::invalid_argument, "{}: this file belongs to the source. Name a .dw file",
         display(output));
  }
}

/// The formats that the options give the matrices of a float model.
class Widths {
 public:
  explicit Widths(const QuantizeOptions& options)
      : layers_(codec::quantized_format(options.bits != 0 ? options.bits : 4)),
        head_(codec::quantized_format(options.head_bits != 0 ? options.head_bits
                                                             : std::max(options.bits, 6))),
        head_chosen_(options.head_bits != 0) {}

  std::vector<Matrix> targets(const ModelImpl& model) const {
    const bool widen = model.description.delicate_embeddings && !head_chosen_;
    const WeightFormat head = widen ? WeightFormat::int8 : head_;
    std::vector<Matrix> all;
    all.reserve(model.matrices.size());
    for (const NamedMatrix& named : model.matrices) {
      all.push_back({.format = named.id.layer ? layers_ : head,
                     .rows = named.matrix.rows,
                     .columns = named.matrix.columns,
                     .levels = default_levels});
    }
    return all;
  }

 private:
  WeightFormat layers_;
  WeightFormat head_;
  bool head_chosen_;
};

/// `rounder_for(i)` gives the function that rounds a tile of matrix i.
template <class RounderFor>
QuantizeReport write_quantized(const ModelImpl& model, std::span<const Matrix> targets,
                               const std::filesystem::path& output, Executor& executor,
                               const ProgressCallback& progress, const RounderFor& rounder_for) {
  ProgressMeter meter(progress, model);
  const std::unique_ptr<DwWriter> writer = begin_dw(output, model, targets);
  std::uint64_t parameters = 0;
  for (const NamedVector& named : model.vectors) parameters += named.values.size();
  std::uint64_t weight_bytes = parameters * sizeof(float);
  for (std::size_t i = 0; i < targets.size(); ++i) {
    const Buffer tiles =
        round_matrix(model, model.matrices[i], targets[i], executor, meter, rounder_for(i));
    writer->append(tiles.bytes());
    parameters += targets[i].rows * targets[i].columns;
    weight_bytes += tiles.size();
  }
  writer->commit();
  return {
      .bytes = writer->file_bytes(),
      .parameters = parameters,
      .bits_per_weight = 8 * static_cast<double>(weight_bytes) / static_cast<double>(parameters)};
}

QuantizeReport quantize_folder(const std::filesystem::path& source,
                               const std::filesystem::path& output, const QuantizeOptions& options,
                               const Widths& widths, Executor& executor) {
  const Model opened = unwrap(Model::open(source));
  const ModelImpl& model = *Access::impl(opened);
  if (model.info.quantized) {
    fail(ErrorCode::invalid_argument,
         "{}: this model is already quantized. Give the folder or GGUF file that it came from",
         model.name);
  }
  const std::vector<Matrix> targets = widths.targets(model);
  return write_quantized(model, targets, output, executor, options.progress, [&](std::size_t i) {
    return [rounder = Rounder(targets[i]), &matrix = model.matrices[i].matrix](
               std::size_t tile, std::byte* out) { return rounder.round_tile(matrix, tile, out); };
  });
}

QuantizeReport import_gguf(const std::filesystem::path& source, const std::filesystem::path& output,
                           const QuantizeOptions& options, const Widths& widths,
                           Executor& executor) {
  ModelImpl model;
  model.name = display(source);
  std::vector<GgufMatrix> stored;
  ImportPlan plan;
  {
    const FloatMode mode;  // Not around the host's progress callback.
    stored = index_gguf(model, open_gguf(source, true));
    plan = plan_import(model, stored, widths.targets(model), options, executor);
  }
  QuantizeReport report =
      write_quantized(model, plan.targets, output, executor, options.progress, [&](std::size_t i) {
        return [rounder = BlockRounder(stored[i], plan.targets[i])](
                   std::size_t tile, std::byte* out) { return rounder.round_tile(tile, out); };
      });
  report.conversions = std::move(plan.conversions);
  return report;
}

}  // namespace

Quantizer::Quantizer(QuantizeOptions options) noexcept : options_(std::move(options)) {}

Result<QuantizeReport> Quantizer::run(const std::filesystem::path& source,
                                      const std::filesystem::path& output) const {
  return guard([&] {
    const Widths widths(options_);
    const std::shared_ptr<Executor> executor = choose_executor(options_.executor, options_.threads);
    check_output(source, output);
    return (is_gguf(source) ? import_gguf : quantize_folder)(source, output, options_, widths,
                                                             *executor);
  });
}

}  // namespace drywood
