#include "quantize/matrix_fitter.hpp"

#include "codec/weights.hpp"
#include "quantize/feedback_rounding.hpp"

namespace drywood {
namespace {

/// The mean square of each column, in which a row counts as much as its errors cost.
std::vector<float> column_energies(std::span<const Reader> readers) {
  std::vector<double> sums(readers.front().weights.columns);
  double total = 1e-300;
  for (const Reader& reader : readers) {
    for (std::size_t r = 0; r < reader.weights.rows; ++r) {
      const double price = reader.prices[r];
      const float* row = reader.weights[r];
      for (std::size_t c = 0; c < sums.size(); ++c) sums[c] += price * row[c] * row[c];
      total += price;
    }
  }
  std::vector<float> energies(sums.size());
  for (std::size_t c = 0; c < sums.size(); ++c) energies[c] = static_cast<float>(sums[c] / total);
  return energies;
}

/// Feedback moves errors to the directions in which H is small. Some are small only by chance, the
/// more so with few tokens for each column, and some only in this kind of text.
float ridge_for(std::size_t columns, std::size_t tokens) {
  return 0.15F + 2 * static_cast<float>(columns) / static_cast<float>(tokens);
}

}  // namespace

std::vector<Buffer> MatrixFitter::fit(const Grid& squares, std::vector<Reader> readers,
                                      const ProgressMeter& meter) {
  const float ridge = ridge_for(squares.columns, tokens_);
  const Curvature curvature(squares, ridge, column_energies(readers), executor_);
  std::size_t all_rows = 0;
  for (Reader& reader : readers) {
    curvature.add_solution(std::exchange(reader.pull, {}), drift_, reader.weights, executor_);
    all_rows += reader.weights.rows;
  }
  const Conditioning conditioning(curvature, column_energies(readers), executor_);
  const float* factors = draft_.keep_floats(conditioning.column_factors);

  std::vector<Buffer> buffers;
  std::size_t rows_done = 0;
  for (const Reader& reader : readers) {
    const std::string name = draft_.model().matrices[reader.index].id.name();
    Matrix& target = draft_.targets()[reader.index];
    target.column_factors = factors;
    const Buffer& tiles =
        buffers.emplace_back(codec::TileLayout(target.format, target.rows, target.columns).bytes);
    const RowOrder order(reader.weights, reader.prices, reader.blocks);
    const double cost =
        FeedbackRounder(target, curvature, conditioning)
            .round(reader.weights, order, tiles.data(), executor_,
                   [&](std::size_t rows) { meter.report(name, rows_done += rows, all_rows); });
    draft_.keep_tiles(reader.index, tiles.bytes());

    const float* bias = reader.rounded->bias;
    *reader.rounded = target;
    reader.rounded->bias = bias;
    codec::attach_tiles(*reader.rounded, tiles.data());
    // The ridge makes every error look dearer than it is.
    losses_.push_back({name, codec::format_bits(target.format), tiles.size(),
                       reader.paid_share * cost / (1 + ridge) / static_cast<double>(tokens_)});
  }
  return buffers;
}

}  // namespace drywood
