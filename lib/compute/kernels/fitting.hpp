// The kernels of calibration and tuning. Like those of inference they give the same bits on every
// CPU: a vector lane holds one output, floats are added in a fixed order, and nothing is fused.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "codec/constants.hpp"
#include "kernels/dense.hpp"

namespace drywood::kernels {

/// A packed matrix has its rows in strips of 16, and an even number of strips.
constexpr std::size_t packed_rows = 2 * codec::lanes;
/// So many columns pass through one Hadamard rotation before they are rounded, which spreads out
/// outliers. The rotation cancels in a product, because both factors get it.
constexpr std::size_t rotated_columns = 64;
/// So many columns share a scale. Their products add up to less than 2^31.
constexpr std::size_t chunk_columns = 256;

/// The largest integer in a packed matrix. The right factor of a product of bytes must have 7 bits,
/// so that AVX2 can add two products in 16 bits.
enum class Precision { bits7 = 63, bits8 = 127, bits12 = 2047 };

/// A float matrix that has been rotated and rounded. A unit is 32 bits: two columns at 12 bits, and
/// otherwise four.
struct PackedView {
  Precision precision;
  std::size_t columns;  ///< A multiple of `rotated_columns`.
  std::size_t chunks;
  std::size_t units_in_row;
  std::int32_t* units;  ///< [strips][units_in_row][16]
  float* scales;        ///< [strips][chunks][16]
  std::int32_t* sums;   ///< Of the integers, laid out like the scales.
};

/// out = left * rightᵀ, or out += that, for some rows of each factor.
struct PackedProduct {
  static constexpr std::size_t max_rows = 128;

  const PackedView* left;
  std::size_t first_row;  ///< A multiple of `packed_rows`, like `first_column`.
  std::size_t rows;
  const PackedView* right;
  std::size_t first_column;
  std::size_t columns;
  float* out;  ///< Where the first row and the first column go.
  std::size_t out_stride;
  bool accumulate;
};

/// How the values of a group are rounded, one in each step.
struct RoundingSteps {
  /// Step j rounds its own value plus feedback[j][i] times the error of each earlier step i.
  float feedback[codec::group_size][codec::group_size];
  float costs[codec::group_size];  ///< What each step's squared rounding error costs.
};

/// The integers that values are rounded to.
struct RoundingGrid {
  float lowest;
  float highest;
  std::size_t size;  ///< Of the table, and even. With 0, every integer in the range is allowed.
  float values[16];
  float bounds[16];  ///< The midpoint between each value and the one below it.
};

/// Rounds a group with error feedback at several scales, and keeps the cheapest result.
struct ScaleSearch {
  static constexpr std::size_t max_trials = 2 * codec::lanes;

  const RoundingSteps* steps;
  const RoundingGrid* grid;
  const float* values;  ///< In the order of the steps.
  const float* scales;
  std::size_t trials;  ///< 16 or 32.

  struct Result {
    std::size_t trial;
    float cost;
    float integers[codec::group_size];
  };
};

struct FittingKernels {
  const char* name;
  void (*multiply)(const DenseProduct& product);
  /// Fills one strip of `out`. `weights`, if not null, multiply the columns.
  void (*pack)(const DenseView& in, const float* weights, std::size_t strip, const PackedView& out);
  void (*multiply_packed)(const PackedProduct& product);
  void (*search_scale)(const ScaleSearch& search, ScaleSearch::Result& result);
};

extern const FittingKernels portable_fitting;
extern const FittingKernels avx2_fitting;
extern const FittingKernels avx512_fitting;
extern const FittingKernels neon_fitting;
extern const FittingKernels neon_dot_fitting;

/// The sets that this build has and this CPU runs, fastest first.
std::vector<const FittingKernels*> runnable_fitting_kernels();

}  // namespace drywood::kernels
