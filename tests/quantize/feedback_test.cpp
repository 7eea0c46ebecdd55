// Rounding with feedback, against the cost that it claims to lower.
#include <cmath>

#include "base/memory.hpp"
#include "base/thread_pool.hpp"
#include "codec/weights.hpp"
#include "quantize/feedback_rounding.hpp"
#include "support/random.hpp"
#include "support/test.hpp"

using namespace drywood;
using namespace drywood::test;

namespace {

Grid random_grid(Random& random, std::size_t rows, std::size_t columns) {
  Grid grid(rows, columns);
  grid.values = random.reals(rows * columns);
  return grid;
}

Grid product_of(const DenseView& left, const DenseView& right) {
  Grid out(left.rows, right.columns);
  multiply_dense({left, right, out[0], out.columns});
  return out;
}

/// A covariance in which a quarter of the directions are ten times as long as the rest.
Grid lopsided_covariance(Random& random, std::size_t size) {
  Grid samples = random_grid(random, 2 * size, size);
  for (std::size_t i = 0; i < size * size / 4; ++i) samples.values[i] *= 10;
  return product_of(transpose(samples.view()), samples.view());
}

}  // namespace

TEST_CASE("feedback along rows and along columns each lower the cost, and it is known") {
  constexpr std::size_t rows = 72;
  constexpr std::size_t columns = 104;  // Neither is whole tiles.
  const int bits = GENERATE(4, 5, 6, 8);
  Random random(1);
  const Grid weights = random_grid(random, rows, columns);
  const Grid inputs = lopsided_covariance(random, columns);
  const Grid outputs = lopsided_covariance(random, rows);
  std::vector<float> prices(rows);
  for (std::size_t r = 0; r < rows; ++r) prices[r] = outputs[r][r];
  Grid unrelated(columns, columns);
  for (std::size_t c = 0; c < columns; ++c) unrelated[c][c] = inputs[c][c];
  const auto executor = choose_executor({}, 2);

  double claimed = 0;
  const auto cost_with = [&](const Grid& squares, const Grid& blocks) {
    const std::vector<float> energies(columns, 1);
    const Curvature curvature(squares, 0.02F, energies, *executor);
    const Conditioning conditioning(curvature, energies, *executor);
    Matrix target{.format = codec::quantized_format(bits),
                  .rows = rows,
                  .columns = columns,
                  .levels = calibrated_levels};
    target.column_factors = conditioning.column_factors.data();
    const Buffer tiles(codec::TileLayout(target.format, rows, columns).bytes);
    claimed = FeedbackRounder(target, curvature, conditioning)
                  .round(weights, RowOrder(weights, prices, blocks), tiles.data(), *executor,
                         [](std::size_t) {});
    codec::attach_tiles(target, tiles.data());
    Grid errors(rows, columns);
    for (std::size_t r = 0; r < rows; ++r) {
      codec::decode_row(target, r, errors[r]);
      for (std::size_t c = 0; c < columns; ++c) errors[r][c] -= weights[r][c];
    }
    const Grid left = product_of(outputs.view(), errors.view());
    const Grid right = product_of(errors.view(), inputs.view());
    double cost = 0;
    for (std::size_t i = 0; i < left.values.size(); ++i) cost += left.values[i] * right.values[i];
    return cost;
  };
  const double plain = cost_with(unrelated, Grid());
  const double one_way = cost_with(inputs, Grid());
  const double both_ways = cost_with(inputs, outputs);
  CAPTURE(bits, plain, one_way, both_ways, claimed);
  CHECK(one_way < 0.6 * plain);
  CHECK(both_ways < 0.7 * one_way);
  // The claim includes the ridges.
  CHECK(claimed > both_ways);
  CHECK(claimed < 2 * both_ways);
}
