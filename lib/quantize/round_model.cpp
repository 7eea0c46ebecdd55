#include "quantize/round_model.hpp"

#include <algorithm>
#include <vector>

#include "base/thread_pool.hpp"
#include "model/dw_model.hpp"
#include "quantize/gguf_rounding.hpp"
#include "quantize/widths.hpp"

namespace drywood {

MatrixRounder::MatrixRounder(const FloatModel& source, std::size_t index, const Matrix& target,
                             std::byte* out)
    : source_(source),
      index_(index),
      gguf_(source.gguf().empty() ? nullptr : &source.gguf()[index]),
      target_(target),
      writer_(target, out),
      plain_(target) {}

void MatrixRounder::round_row(std::size_t from, std::size_t to) const {
  std::vector<float> values(round_up(target_.columns, codec::group_size));
  source_.read_row(index_, from, values.data());  // This also refuses weights that are not finite.
  if (gguf_ != nullptr && gguf_->type->quantized()) {
    if (keeps_codes(*gguf_->type, target_)) return copy_codes(*gguf_, from, target_, writer_, to);
    if (!codec::has_codebook(target_.format)) return round_onto_grid(values, target_, writer_, to);
  }
  plain_.round_row(values, to, writer_);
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
