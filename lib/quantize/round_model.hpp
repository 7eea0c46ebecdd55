// Rounding a source's matrices without calibration data, which is all of effort `fast`.
#pragma once

#include <filesystem>

#include "drywood/quantizer.hpp"
#include "quantize/float_model.hpp"
#include "quantize/progress_meter.hpp"
#include "quantize/rounding.hpp"

namespace drywood {

/// Rounds the rows of one matrix. The weights of a quantized GGUF file already lie on a grid, and
/// lose far less if ours lines up with it, so those have rules of their own.
class MatrixRounder {
 public:
  /// `index` is a place in `source.model().matrices`. The references must outlive the rounder.
  MatrixRounder(const FloatModel& source, std::size_t index, const Matrix& target, std::byte* out);

  /// Row `from` of the source becomes row `to` of the target.
  void round_row(std::size_t from, std::size_t to) const;

 private:
  const FloatModel& source_;
  std::size_t index_;
  const GgufMatrix* gguf_;  ///< Null unless the source is a GGUF file.
  const Matrix& target_;
  codec::TileWriter writer_;
  Rounder plain_;
};

/// Rounds matrix `index` of `source` into `out`, the zeroed bytes of `target`.
void round_matrix(const FloatModel& source, std::size_t index, const Matrix& target, std::byte* out,
                  Executor& executor, const ProgressMeter& meter, std::string_view stage);

/// Writes `source` with the formats of `plan`, and returns the size of the file. Progress has the
/// names of the matrices as its stages, unless `stage` is given.
std::uint64_t write_rounded(const FloatModel& source, const ModelImpl& plan,
                            const std::filesystem::path& path, Executor& executor,
                            const ProgressMeter& meter, std::string_view stage = {});

/// A rounded copy of `source` that stands in for it where float weights would be too slow. It is
/// mapped from a file in the folder of `output` that has no name.
Model make_proxy(const FloatModel& source, int bits, const std::filesystem::path& output,
                 Executor& executor, const ProgressMeter& meter);

/// The sizes and the KV type of a quantized model, or of the plan of one, whose file has `bytes`.
QuantizeReport report_on(const ModelImpl& model, std::uint64_t bytes);

}  // namespace drywood
