// Calibration's kernels against plain sums in double precision, and each set against the others.
#include "tune/matrix_math.hpp"

#include <cmath>

#include "backend/float_ops.hpp"
#include "base/thread_pool.hpp"
#include "support/bits.hpp"
#include "support/random.hpp"
#include "support/test.hpp"

using namespace drywood;
using namespace drywood::test;
using namespace drywood::tune;

namespace {

/// A random matrix that lies by row or by column, with a gap after each.
struct Factor {
  Factor(Random& random, std::size_t rows, std::size_t columns, bool transposed)
      : values(random.reals((rows + 3) * (columns + 3))),
        view{values.data(), rows, columns, (transposed ? rows : columns) + 3, transposed} {}

  double at(std::size_t r, std::size_t c) const {
    return values[view.transposed ? c * view.stride + r : r * view.stride + c];
  }

  std::vector<float> values;
  DenseView view;
};

/// How far `found` is from left * rightᵀ, as a fraction of that product's size.
double relative_error(const Factor& left, const Factor& right, const std::vector<float>& found) {
  double error = 0;
  double size = 0;
  for (std::size_t i = 0; i < found.size(); ++i) {
    double sum = 0;
    for (std::size_t k = 0; k < left.view.columns; ++k) {
      sum += left.at(i / right.view.rows, k) * right.at(i % right.view.rows, k);
    }
    error += (found[i] - sum) * (found[i] - sum);
    size += sum * sum;
  }
  return std::sqrt(error / size);
}

}  // namespace

TEST_CASE("products are as exact as their precision, and have the same bits on every kernel set") {
  const unsigned layout = GENERATE(0U, 1U, 2U, 3U);
  const std::size_t depth = GENERATE(5U, 64U, 300U);
  constexpr std::size_t rows = 37;
  constexpr std::size_t columns = 50;
  CAPTURE(layout, depth);
  Random random(depth);
  const Factor left(random, rows, depth, (layout & 1U) != 0);
  const Factor right(random, columns, depth, (layout & 2U) != 0);
  const auto executor = choose_executor({}, 2);

  std::vector<float> wanted(rows * columns);
  std::vector<float> found(rows * columns);
  multiply({left.view, transpose(right.view), wanted.data(), columns}, *executor);
  CHECK(relative_error(left, right, wanted) < 1e-6);
  for (const kernels::FittingKernels* set : kernels::runnable_fitting_kernels()) {
    CAPTURE(set->name);
    std::ranges::fill(found, NAN);
    set->multiply({left.view, transpose(right.view), found.data(), columns});
    CHECK(same_bits(found, wanted));
  }

  for (const Precision precision : {Precision::bits7, Precision::bits12}) {
    const PackedMatrix a(left.view, std::max(precision, Precision::bits8), *executor);
    const PackedMatrix b(right.view, precision, *executor);
    multiply(a, b, wanted.data(), false, *executor);
    CHECK(relative_error(left, right, wanted) < 1.3 / static_cast<double>(precision));
    for (const kernels::FittingKernels* set : kernels::runnable_fitting_kernels()) {
      CAPTURE(set->name);
      for (std::size_t strip = 0; strip < 4; ++strip) {
        set->pack(left.view, nullptr, strip, a.view());
        set->pack(right.view, nullptr, strip, b.view());
      }
      std::ranges::fill(found, NAN);
      set->multiply_packed(
          {&a.view(), 0, rows, &b.view(), 0, columns, found.data(), columns, false});
      CHECK(same_bits(found, wanted));
    }
  }
}

TEST_CASE("no sum overflows when every integer is at its limit") {
  // The rotation turns a single value into 64 equal ones.
  std::vector<float> row(1024);
  for (std::size_t c = 0; c < row.size(); c += kernels::rotated_columns) row[c] = 1;
  const DenseView view{row.data(), 1, row.size(), row.size()};
  const auto executor = choose_executor({}, 1);
  for (const Precision precision : {Precision::bits7, Precision::bits12}) {
    const PackedMatrix a(view, std::max(precision, Precision::bits8), *executor);
    const PackedMatrix b(view, precision, *executor);
    for (const kernels::FittingKernels* set : kernels::runnable_fitting_kernels()) {
      float sum = 0;
      set->multiply_packed({&a.view(), 0, 1, &b.view(), 0, 1, &sum, 1, false});
      CHECK(std::abs(sum - 16) < 1e-4);
    }
  }
}

TEST_CASE("every kernel set finds the same scale, and without feedback the nearest values") {
  Random random(3);
  const std::size_t trials = GENERATE(16U, 32U);
  const bool feedback = GENERATE(false, true);
  kernels::RoundingGrid grid{-8, 7, GENERATE(0U, 16U), {}, {}};
  for (std::size_t i = 0; i < grid.size; ++i) {
    grid.values[i] = static_cast<float>(i) - 8;
    grid.bounds[i] = grid.values[i] - 0.5F;
  }
  kernels::RoundingSteps steps{};
  std::ranges::fill(steps.costs, 1.0F);
  for (auto& row : steps.feedback) {
    if (feedback) std::ranges::copy(random.reals(codec::group_size, 0.2F), row);
  }
  const std::vector<float> values = random.reals(codec::group_size);
  const std::vector<float> scales = random.reals(trials, 0.3F);
  const kernels::ScaleSearch search{&steps, &grid, values.data(), scales.data(), trials};
  kernels::ScaleSearch::Result wanted{};
  fitting_kernels().search_scale(search, wanted);
  for (const kernels::FittingKernels* set : kernels::runnable_fitting_kernels()) {
    kernels::ScaleSearch::Result found{};
    set->search_scale(search, found);
    CHECK((found.trial == wanted.trial && found.cost == wanted.cost));
    CHECK(std::ranges::equal(found.integers, wanted.integers));
  }
  for (std::size_t t = 0; !feedback && t < trials; ++t) {
    double cost = 0;
    for (const float value : values) {
      cost +=
          std::pow(value - std::clamp(std::round(value / scales[t]), -8.0F, 7.0F) * scales[t], 2);
    }
    CHECK(cost > 0.9999 * wanted.cost);
    CHECK((t != wanted.trial || cost < 1.0001 * wanted.cost));
  }
}
