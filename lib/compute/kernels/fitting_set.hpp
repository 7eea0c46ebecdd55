// The kernels of fitting.hpp, written once over a trait `Isa`, which must be local to its file:
//
//   Floats, Ints   xsimd's batches of the machine's width, or what has the same operations
//   divide, max, min and interleave, as in registers.hpp
//   tile_rows      the rows of a tile that is two vectors wide, and fits the registers
//   dot_words      adds to each lane the products of its two 16-bit halves
//   dot_bytes      the same for four bytes. Its first factor has been through `bias_bytes`, which
//                  adds `byte_bias` to each
#pragma once

#include <bit>

#include "base/compiler.hpp"
#include "kernels/fitting.hpp"

namespace drywood::kernels {

template <class Isa>
class Fitting {
 public:
  static constexpr FittingKernels set(const char* name) {
    return {name, multiply, pack, multiply_packed, search_scale};
  }

 private:
  using Floats = typename Isa::Floats;
  using Ints = typename Isa::Ints;
  static constexpr std::size_t width = Floats::size;
  static constexpr std::size_t tile_rows = Isa::tile_rows;
  static constexpr std::size_t lanes = codec::lanes;
  /// A float product adds so many terms to a sum, and then that sum to the output.
  static constexpr std::size_t float_depth = 128;

  static std::size_t least(std::size_t a, std::size_t b) { return a < b ? a : b; }
  static Floats load(const float* in) { return Floats::load_unaligned(in); }
  static Ints load(const std::int32_t* in) { return Ints::load_unaligned(in); }

  /// Stores the lanes that lie before `end`, or adds them to what is there.
  static void put(float* row, std::size_t at, std::size_t end, Floats x, bool add) {
    if (at + width <= end) return (add ? load(row + at) + x : x).store_unaligned(row + at);
    float each[width];
    x.store_unaligned(each);
    for (std::size_t i = 0; at + i < end; ++i) row[at + i] = add ? row[at + i] + each[i] : each[i];
  }

  static void transpose_square(const float* in, std::size_t stride, Floats* out) {
    Floats rows[width];
    DRYWOOD_UNROLL(16)
    for (std::size_t i = 0; i < width; ++i) rows[i] = load(in + i * stride);
    DRYWOOD_UNROLL(4)
    for (std::size_t round = 1; round < width; round *= 2) {
      Floats next[width];
      DRYWOOD_UNROLL(8)
      for (std::size_t i = 0; i < width / 2; ++i) {
        Isa::interleave(rows[i], rows[i + width / 2], next[2 * i], next[2 * i + 1]);
      }
      DRYWOOD_UNROLL(16)
      for (std::size_t i = 0; i < width; ++i) rows[i] = next[i];
    }
    DRYWOOD_UNROLL(16)
    for (std::size_t i = 0; i < width; ++i) out[i] = rows[i];
  }

  /// Reads `count` columns from `first` on, each as a vector of the rows from `row` on. What lies
  /// outside the matrix is 0.
  DRYWOOD_NOINLINE static void read_columns(const DenseView& in, std::size_t row, std::size_t first,
                                            std::size_t count, Floats* out) {
    const std::size_t inside = least(count, in.columns - first);
    std::size_t c = 0;
    if (row + width <= in.rows && in.transposed) {
      for (; c < inside; ++c) out[c] = load(in.data + (first + c) * in.stride + row);
    } else if (row + width <= in.rows) {
      for (; c + width <= inside; c += width) {
        transpose_square(in.data + row * in.stride + first + c, in.stride, out + c);
      }
    }
    for (; c < count; ++c) {
      float column[width] = {};
      for (std::size_t r = row; c < inside && r < least(row + width, in.rows); ++r) {
        column[r - row] =
            in.data[in.transposed ? (first + c) * in.stride + r : r * in.stride + first + c];
      }
      out[c] = load(column);
    }
  }

  static void multiply(const DenseProduct& product) {
    const DenseView& left = product.left;
    const DenseView& right = product.right;
    const DenseView across{right.data, right.columns, right.rows, right.stride, !right.transposed};
    const std::size_t row_step = left.transposed ? 1 : left.stride;
    const std::size_t term_step = left.transposed ? left.stride : 1;
    Floats panel[2][float_depth];
    for (std::size_t first = 0; first < left.columns; first += float_depth) {
      const std::size_t terms = least(float_depth, left.columns - first);
      const bool add = product.accumulate || first != 0;
      for (std::size_t column = 0; column < right.columns; column += 2 * width) {
        read_columns(across, column, first, terms, panel[0]);
        read_columns(across, column + width, first, terms, panel[1]);
        for (std::size_t row = 0; row < left.rows; row += tile_rows) {
          const float* rows[tile_rows];
          Floats sums[tile_rows][2];
          DRYWOOD_UNROLL(8)
          for (std::size_t r = 0; r < tile_rows; ++r) {
            rows[r] = left.data + least(row + r, left.rows - 1) * row_step + first * term_step;
            sums[r][0] = sums[r][1] = Floats(0.0F);
          }
          for (std::size_t k = 0; k < terms; ++k) {
            DRYWOOD_UNROLL(8)
            for (std::size_t r = 0; r < tile_rows; ++r) {
              const Floats value = Floats(rows[r][k * term_step]);
              sums[r][0] += value * panel[0][k];
              sums[r][1] += value * panel[1][k];
            }
          }
          DRYWOOD_UNROLL(8)
          for (std::size_t r = 0; r < tile_rows; ++r) {
            if (row + r >= left.rows) break;
            float* out = product.out + (row + r) * product.out_stride;
            put(out, column, right.columns, sums[r][0] * product.factor, add);
            put(out, column + width, right.columns, sums[r][1] * product.factor, add);
          }
        }
      }
    }
  }

  /// Three rounds of Hadamard butterflies on eight vectors that lie `step` apart.
  static void rotate_eight(Floats* values, std::size_t step) {
    Floats x[8];
    DRYWOOD_UNROLL(8)
    for (std::size_t i = 0; i < 8; ++i) x[i] = values[i * step];
    DRYWOOD_UNROLL(3)
    for (std::size_t distance = 1; distance < 8; distance *= 2) {
      DRYWOOD_UNROLL(8)
      for (std::size_t i = 0; i < 8; ++i) {
        if ((i & distance) != 0) continue;
        const Floats sum = x[i] + x[i + distance];
        x[i + distance] = x[i] - x[i + distance];
        x[i] = sum;
      }
    }
    DRYWOOD_UNROLL(8)
    for (std::size_t i = 0; i < 8; ++i) values[i * step] = x[i];
  }

  /// Rounds `count` columns into units of `Count`, and returns the sums of the integers.
  template <std::size_t Count>
  static Ints round_columns(const Floats* values, std::size_t count, Floats inverse,
                            std::int32_t* units) {
    constexpr int bits = 32 / Count;
    const Floats shift = Floats(codec::rounding_shift);
    Ints sums(0);
    for (std::size_t c = 0; c < count; c += Count, units += lanes) {
      Ints unit(0);
      DRYWOOD_UNROLL(4)
      for (std::size_t i = 0; i < Count; ++i) {
        const Ints low = std::bit_cast<Ints>(values[c + i] * inverse + shift) & 0xFFFF;
        sums += (low ^ 0x8000) - 0x8000;
        unit |= (low & ((1 << bits) - 1)) << (bits * static_cast<int>(i));
      }
      unit.store_unaligned(units);
    }
    return sums;
  }

  static void pack(const DenseView& in, const float* weights, std::size_t strip,
                   const PackedView& out) {
    static_assert(rotated_columns == std::size_t{8} * 8);
    const auto limit = static_cast<float>(out.precision);
    const bool words = out.precision == Precision::bits12;
    Floats values[chunk_columns];
    for (std::size_t chunk = 0; chunk < out.chunks; ++chunk) {
      const std::size_t first = chunk * chunk_columns;
      const std::size_t count = least(chunk_columns, out.columns - first);
      for (std::size_t lane = 0; lane < lanes; lane += width) {
        read_columns(in, strip * lanes + lane, first, count, values);
        for (std::size_t c = 0; weights != nullptr && c < least(count, in.columns - first); ++c) {
          values[c] *= weights[first + c];
        }
        for (std::size_t c = 0; c < count; c += rotated_columns) {
          for (std::size_t i = 0; i < 8; ++i) rotate_eight(values + c + 8 * i, 1);
          for (std::size_t i = 0; i < 8; ++i) rotate_eight(values + c + i, 8);
        }
        // Magnitudes are compared as integers, so a value that is not finite spoils its scale.
        auto largest = std::bit_cast<Ints>(Floats(codec::smallest_magnitude));
        for (std::size_t c = 0; c < count; ++c) {
          const Ints magnitude = std::bit_cast<Ints>(values[c]) & 0x7FFFFFFF;
          largest = max(magnitude, largest);
        }
        const auto peak = std::bit_cast<Floats>(largest);
        std::int32_t* units =
            out.units + (strip * out.units_in_row + first / (words ? 2 : 4)) * lanes + lane;
        const std::size_t at = (strip * out.chunks + chunk) * lanes + lane;
        const Floats inverse = Isa::divide(limit, peak);
        const Ints sums = words ? round_columns<2>(values, count, inverse, units)
                                : round_columns<4>(values, count, inverse, units);
        sums.store_unaligned(out.sums + at);
        // The rotation multiplies lengths by 8.
        Isa::divide(peak, 8 * limit).store_unaligned(out.scales + at);
      }
    }
  }

  /// Adds one chunk of the product to the `totals` of two vectors of columns.
  template <bool Words>
  static void add_chunk(const PackedProduct& product, std::size_t column, std::size_t chunk,
                        Floats (*totals)[2]) {
    constexpr std::size_t chunk_units = chunk_columns / (Words ? 2 : 4);
    const PackedView& left = *product.left;
    const PackedView& right = *product.right;
    const std::size_t count = least(chunk_units, left.units_in_row - chunk * chunk_units);
    const auto units_at = [&](std::size_t row) {
      return (row / lanes * left.units_in_row + chunk * chunk_units) * lanes + row % lanes;
    };
    const auto scale_at = [&](std::size_t row) {
      return (row / lanes * left.chunks + chunk) * lanes + row % lanes;
    };
    const std::int32_t* columns[2] = {right.units + units_at(column),
                                      right.units + units_at(column + width)};
    for (std::size_t row = 0; row < product.rows; row += tile_rows) {
      const std::int32_t* rows = left.units + units_at(product.first_row + row);
      const std::size_t at = scale_at(product.first_row + row);
      Ints sums[tile_rows][2];
      DRYWOOD_UNROLL(8)
      for (std::size_t r = 0; r < tile_rows; ++r) {
        sums[r][0] = sums[r][1] = Ints(Words ? 0 : -Isa::byte_bias * left.sums[at + r]);
      }
      for (std::size_t k = 0; k < count * lanes; k += lanes) {
        Ints a = load(columns[0] + k);
        Ints b = load(columns[1] + k);
        if constexpr (!Words) a = Isa::bias_bytes(a), b = Isa::bias_bytes(b);
        DRYWOOD_UNROLL(8)
        for (std::size_t r = 0; r < tile_rows; ++r) {
          const Ints unit(rows[k + r]);
          constexpr auto dot = Words ? Isa::dot_words : Isa::dot_bytes;
          sums[r][0] = dot(sums[r][0], a, unit);
          sums[r][1] = dot(sums[r][1], b, unit);
        }
      }
      DRYWOOD_UNROLL(16)
      for (std::size_t i = 0; i < 2 * tile_rows; ++i) {
        totals[row + i / 2][i % 2] += to_float(sums[i / 2][i % 2]) * left.scales[at + i / 2] *
                                      load(right.scales + scale_at(column + i % 2 * width));
      }
    }
  }

  static void multiply_packed(const PackedProduct& product) {
    const auto add =
        product.left->precision == Precision::bits12 ? add_chunk<true> : add_chunk<false>;
    Floats totals[PackedProduct::max_rows][2];
    for (std::size_t column = 0; column < product.columns; column += 2 * width) {
      for (std::size_t r = 0; r < (product.rows + tile_rows - 1) / tile_rows * tile_rows; ++r) {
        totals[r][0] = totals[r][1] = Floats(0.0F);
      }
      for (std::size_t r = 0; r < product.rows; ++r) {
        for (std::size_t c = column; c < least(column + 2 * width, product.columns); c += lanes) {
          prefetch_to_write<Cache::l2>(product.out + r * product.out_stride + c);
        }
      }
      for (std::size_t chunk = 0; chunk < product.left->chunks; ++chunk) {
        add(product, product.first_column + column, chunk, totals);
      }
      for (std::size_t r = 0; r < product.rows; ++r) {
        float* out = product.out + r * product.out_stride;
        put(out, column, product.columns, totals[r][0], product.accumulate);
        put(out, column + width, product.columns, totals[r][1], product.accumulate);
      }
    }
  }

  static Floats nearest(const RoundingGrid& grid, Floats x) {
    if (grid.size == 0) {
      x = Isa::min(Isa::max(x, Floats(grid.lowest)), Floats(grid.highest));
      return (x + codec::rounding_shift) - codec::rounding_shift;
    }
    // Comparisons are faster than a gather, and two chains of them halve the latency.
    const std::size_t half = grid.size / 2;
    Floats low = Floats(grid.values[0]);
    Floats high = Floats(grid.values[half]);
    for (std::size_t i = 1; i < half; ++i) {
      low = select(x > grid.bounds[i], Floats(grid.values[i]), low);
      high = select(x > grid.bounds[half + i], Floats(grid.values[half + i]), high);
    }
    return select(x > grid.bounds[half], high, low);
  }

  /// Runs `Count` vectors of trials side by side, from trial `first` on.
  template <std::size_t Count>
  static void try_scales(const ScaleSearch& search, std::size_t first,
                         ScaleSearch::Result& result) {
    Floats errors[codec::group_size][Count];
    float integers[codec::group_size][Count * width];
    Floats scales[Count];
    Floats inverses[Count];
    Floats costs[Count];
    for (std::size_t v = 0; v < Count; ++v) {
      scales[v] = load(search.scales + first + v * width);
      inverses[v] = Isa::divide(1.0F, scales[v]);
      costs[v] = Floats(0.0F);
    }
    for (std::size_t j = 0; j < codec::group_size; ++j) {
      Floats shifted[Count];
      for (Floats& each : shifted) each = Floats(search.values[j]);
      DRYWOOD_UNROLL(4)
      for (std::size_t i = 0; i < j; ++i) {
        for (std::size_t v = 0; v < Count; ++v) {
          shifted[v] += search.steps->feedback[j][i] * errors[i][v];
        }
      }
      DRYWOOD_UNROLL(2)
      for (std::size_t v = 0; v < Count; ++v) {
        const Floats integer = nearest(*search.grid, shifted[v] * inverses[v]);
        integer.store_unaligned(integers[j] + v * width);
        const Floats rounded = integer * scales[v];
        errors[j][v] = search.values[j] - rounded;
        costs[v] += search.steps->costs[j] * ((shifted[v] - rounded) * (shifted[v] - rounded));
      }
    }
    float each[Count * width];
    for (std::size_t v = 0; v < Count; ++v) costs[v].store_unaligned(each + v * width);
    for (std::size_t t = 0; t < Count * width; ++t) {
      const bool better = first + t == 0 || each[t] < result.cost;
      result.cost = better ? each[t] : result.cost;
      result.trial = better ? first + t : result.trial;
    }
    if (result.trial < first) return;
    for (std::size_t j = 0; j < codec::group_size; ++j) {
      result.integers[j] = integers[j][result.trial - first];
    }
  }

  static void search_scale(const ScaleSearch& search, ScaleSearch::Result& result) {
    if (search.trials == width) return try_scales<1>(search, 0, result);
    for (std::size_t first = 0; first < search.trials; first += 2 * width) {
      try_scales<2>(search, first, result);
    }
  }
};

}  // namespace drywood::kernels
