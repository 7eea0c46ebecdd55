// Rounding with feedback, against the cost that it claims to lower.
#include <cmath>

#include "base/memory.hpp"
#include "base/thread_pool.hpp"
#include "codec/weights.hpp"
#include "quantize/feedback_rounding.hpp"
#include "support/random.hpp"
#include "support/test.hpp"
#include "tune/matrix_math.hpp"

using namespace drywood;
using namespace drywood::test;

namespace {

FloatMatrix random_floats(Random& random, std::size_t rows, std::size_t columns) {
  FloatMatrix grid(rows, columns);
  grid.values = random.reals(rows * columns);
  return grid;
}

FloatMatrix product_of(const DenseView& left, const DenseView& right) {
  FloatMatrix out(left.rows, right.columns);
  tune::multiply({left, right, out[0], out.columns});
  return out;
}

/// A covariance in which a quarter of the directions are ten times as long as the rest.
FloatMatrix lopsided_covariance(Random& random, std::size_t size) {
  FloatMatrix samples = random_floats(random, 2 * size, size);
  for (std::size_t i = 0; i < size * size / 4; ++i) samples.values[i] *= 10;
  return product_of(transpose(samples.view()), samples.view());
}

}  // namespace

TEST_CASE("feedback along rows and along columns each lower the cost, and it is known") {
  constexpr std::size_t rows = 72;
  constexpr std::size_t columns = 104;  // Neither is whole tiles.
  const int bits = GENERATE(3, 4, 5, 6, 8);
  const bool folds = bits <= 5 && GENERATE(false, true);
  Random random(1);
  const FloatMatrix weights = random_floats(random, rows, columns);
  const FloatMatrix inputs = lopsided_covariance(random, columns);
  const FloatMatrix outputs = lopsided_covariance(random, rows);
  std::vector<float> row_costs(rows);
  for (std::size_t r = 0; r < rows; ++r) row_costs[r] = outputs[r][r];
  FloatMatrix unrelated(columns, columns);
  for (std::size_t c = 0; c < columns; ++c) unrelated[c][c] = inputs[c][c];
  const auto executor = choose_executor({}, 2);

  double claimed = 0;
  const auto cost_with = [&](const FloatMatrix& squares, const FloatMatrix& blocks,
                             bool descends = false) {
    const std::vector<float> energies(columns, 1);
    const Hessian hessian(squares, 0.02F, energies, *executor);
    const Conditioning conditioning(hessian, energies, folds, *executor);
    Matrix target{.format = codec::quantized_format(bits),
                  .rows = rows,
                  .columns = columns,
                  .levels = calibrated_codebook_for(codec::quantized_format(bits))};
    if (folds) {
      target.scaling = GroupScales::nibbles;
      target.scale_levels = nibble_scales;
    }
    REQUIRE(codec::format_problem(target) == nullptr);
    target.column_factors = conditioning.column_factors.data();
    const Buffer tiles(codec::tile_bytes(target));
    FeedbackRounder rounder(target, hessian, conditioning);
    if (descends) rounder.add_descent(*executor);
    claimed = rounder.round(weights, RowOrder(weights, row_costs, blocks, *executor), tiles.data(),
                            *executor, [](std::size_t) {});
    codec::attach_tiles(target, tiles.data());
    FloatMatrix errors(rows, columns);
    for (std::size_t r = 0; r < rows; ++r) {
      codec::decode_row(target, r, errors[r]);
      for (std::size_t c = 0; c < columns; ++c) errors[r][c] -= weights[r][c];
    }
    const FloatMatrix left = product_of(outputs.view(), errors.view());
    const FloatMatrix right = product_of(errors.view(), inputs.view());
    double cost = 0;
    for (std::size_t i = 0; i < left.values.size(); ++i) cost += left.values[i] * right.values[i];
    return cost;
  };
  const double plain = cost_with(unrelated, FloatMatrix());
  const double one_way = cost_with(inputs, FloatMatrix());
  const double both_ways = cost_with(inputs, outputs);
  CAPTURE(bits, folds, plain, one_way, both_ways, claimed);
  CHECK(one_way < 0.6 * plain);
  CHECK(both_ways < 0.7 * one_way);
  // The claim includes the ridges.
  CHECK(claimed > both_ways);
  CHECK(claimed < 2 * both_ways);

  const double before_descent = claimed;
  const double descended = cost_with(inputs, outputs, true);
  CHECK(descended < both_ways);
  CHECK(claimed < before_descent);
  CHECK(claimed > descended);
}
