// The kernels for any CPU, as plain loops over 16 lanes that a compiler can vectorise.
#include <array>
#include <bit>
#include <cmath>
#include <numeric>

#include "base/exact_math.hpp"
#include "base/fused.hpp"
#include "kernels/kernel_set.hpp"

namespace drywood::kernels {
namespace {

/// An array whose element i is `lane(i)`.
template <std::size_t Size = lanes, class Lane>
auto each(Lane lane) {
  std::array<decltype(lane(0)), Size> out;
  // Kept as a loop, which compilers vectorise more reliably than its unrolled form.
  DRYWOOD_UNROLL(1)
  for (std::size_t i = 0; i < Size; ++i) out[i] = lane(i);
  return out;
}

struct Portable {
  static constexpr std::size_t direct_rows = 1;
  static constexpr std::size_t panel_rows = 1;
  static constexpr std::size_t queries = 2;
  static constexpr std::size_t tiles = 1;
  static constexpr bool wide_runs = false;

  struct Floats {
    std::array<float, lanes> at;
    Floats operator+(const Floats& b) const {
      return {each([&](std::size_t i) { return at[i] + b.at[i]; })};
    }
    Floats operator-(const Floats& b) const {
      return {each([&](std::size_t i) { return at[i] - b.at[i]; })};
    }
    Floats operator*(const Floats& b) const {
      return {each([&](std::size_t i) { return at[i] * b.at[i]; })};
    }
    Floats operator/(const Floats& b) const {
      return {each([&](std::size_t i) { return at[i] / b.at[i]; })};
    }
  };

  static Floats splat(float value) {
    return {each([&](std::size_t) { return value; })};
  }
  static Floats load(const float* in) {
    return {each([&](std::size_t i) { return in[i]; })};
  }
  static void store(float* out, const Floats& x) { std::memcpy(out, &x, sizeof x); }
  static Floats fma(const Floats& a, const Floats& b, const Floats& c) {
    return {each([&](std::size_t i) { return exact::fma(a.at[i], b.at[i], c.at[i]); })};
  }
  static Floats abs(const Floats& x) {
    return {each([&](std::size_t i) { return std::abs(x.at[i]); })};
  }
  /// These two give `b` if either is NaN.
  static Floats max(const Floats& a, const Floats& b) {
    return {each([&](std::size_t i) { return a.at[i] > b.at[i] ? a.at[i] : b.at[i]; })};
  }
  static Floats min(const Floats& a, const Floats& b) {
    return {each([&](std::size_t i) { return a.at[i] < b.at[i] ? a.at[i] : b.at[i]; })};
  }

  template <class Combine>
  static float fold(Floats x, Combine combine) {
    for (std::size_t width = lanes / 2; width > 0; width /= 2) {
      for (std::size_t i = 0; i < width; ++i) x.at[i] = combine(x.at[i], x.at[i + width]);
    }
    return x.at[0];
  }
  static float sum(const Floats& x) {
    return fold(x, [](float a, float b) { return a + b; });
  }
  static float largest(const Floats& x) {
    return fold(x, [](float a, float b) { return a > b ? a : b; });
  }

  /// Lane i is the largest of `x[i]`, for i below 8. The other lanes are finite.
  static Floats largest_of_each(const Floats (&x)[8]) {
    return {each([&](std::size_t i) { return i < 8 ? largest(x[i]) : 0.0F; })};
  }

  static Floats zero_where_below(const Floats& x, const Floats& tested, float limit) {
    return {each([&](std::size_t i) { return tested.at[i] < limit ? 0.0F : x.at[i]; })};
  }
  /// The Hadamard butterflies at distances 1, 2, 4 and 8.
  static Floats hadamard(Floats x) {
    for (std::size_t width = 1; width < lanes; width *= 2) {
      x = {each([&](std::size_t i) {
        return (i & width) == 0 ? x.at[i] + x.at[i + width] : x.at[i - width] - x.at[i];
      })};
    }
    return x;
  }
  /// Keeps the first `count` lanes and zeroes the others.
  static Floats keep_first(const Floats& x, std::size_t count) {
    return {each([&](std::size_t i) { return i < count ? x.at[i] : 0.0F; })};
  }
  /// x times 2^n, where `shifted` is n + `rounding_shift`.
  static Floats times_power_of_two(const Floats& x, const Floats& shifted) {
    return {each([&](std::size_t i) {
      return std::bit_cast<float>(std::bit_cast<std::uint32_t>(x.at[i]) +
                                  (std::bit_cast<std::uint32_t>(shifted.at[i]) << 23));
    })};
  }
  /// To nearest even, for values within ±127.5.
  static void store_rounded(std::int8_t* out, const Floats& x) {
    const auto bytes = each([&](std::size_t i) {
      return static_cast<std::int8_t>(
          std::bit_cast<std::uint32_t>(x.at[i] + codec::rounding_shift));
    });
    std::memcpy(out, &bytes, sizeof bytes);
  }
  static Floats load_halves(const std::uint16_t* in) {
    return {each([&](std::size_t i) { return exact::from_half(in[i]); })};
  }
  static void store_halves(std::uint16_t* out, const Floats& x) {
    for (std::size_t i = 0; i < lanes; ++i) out[i] = exact::to_half(x.at[i]);
  }

  using Ints = std::array<std::int32_t, lanes>;
  using Scales = std::array<std::int16_t, lanes>;
  using Offsets = std::array<Scales, 2>;
  /// Transposed to [column][lane] and widened, so that the products are plain 16-bit loops.
  using Quads = std::array<std::array<std::int16_t, lanes>, quad>;
  /// [first or last two columns of a quad][lane].
  using Run = std::array<std::array<std::int16_t, lanes>, 2>;
  using Table = std::array<std::uint8_t, 16>;

  static Ints add(const Ints& a, const Ints& b) {
    return each([&](std::size_t i) { return a[i] + b[i]; });
  }
  static Floats to_floats(const Ints& x) {
    return {each([&](std::size_t i) { return static_cast<float>(x[i]); })};
  }

  DRYWOOD_NOINLINE static Quads load_quads(const void* in) {
    const auto* bytes = static_cast<const std::int8_t*>(in);
    Quads quads;
    for (std::size_t i = 0; i < lanes; ++i) {
      for (std::size_t c = 0; c < quad; ++c) quads[c][i] = std::int16_t{bytes[i * quad + c]};
    }
    return quads;
  }
  static Table load_table(const std::int8_t* levels) {
    return each(
        [&](std::size_t i) { return static_cast<std::uint8_t>(levels[i] + codec::codebook_bias); });
  }
  DRYWOOD_NOINLINE static Quads look_up(const std::byte* in, const Table& table) {
    Quads quads;
    for (std::size_t i = 0; i < lanes / 2; ++i) {
      for (std::size_t c = 0; c < quad; ++c) {
        const auto codes = std::to_integer<std::size_t>(in[i * quad + c]);
        quads[c][i] = table[codes & 15];
        quads[c][i + lanes / 2] = table[codes >> 4];
      }
    }
    return quads;
  }
  static auto gather_top_bits(const std::byte* in) {
    constexpr std::size_t size = 2 * lanes;
    return each<size>([&](std::size_t i) {
      constexpr std::byte tops{0x88};
      return (in[i] & tops) >> 3 | (in[size + i] & tops) >> 2 | (in[2 * size + i] & tops) >> 1;
    });
  }
  /// Bit `k` of each byte of `fifths` is the bit above the nibble.
  DRYWOOD_NOINLINE static Quads unpack_quintets(const std::byte* in, const std::byte* fifths,
                                                std::size_t k) {
    const auto levels = each<quad_bytes>([&](std::size_t i) {
      const auto nibble = std::to_integer<unsigned>(in[i % 32]) >> (i / 32 * 4) & 15U;
      return static_cast<std::uint8_t>(nibble + 16 +
                                       16 * (std::to_integer<unsigned>(fifths[i]) >> k & 1U));
    });
    return load_quads(levels.data());
  }
  /// 96 bytes hold two quads.
  DRYWOOD_NOINLINE static Quads unpack_sextets(const std::byte* in, bool second) {
    std::array<std::byte, quad_bytes> levels;
    for (std::size_t i = 0; i < 32; ++i) {
      levels[i] = in[(second ? 64 : 0) + i] & std::byte{63};
      levels[32 + i] = second ? in[i] >> 6 | in[32 + i] >> 6 << 2 | in[64 + i] >> 6 << 4
                              : in[32 + i] & std::byte{63};
    }
    return load_quads(levels.data());
  }
  static Quads load_octets(const std::byte* in) { return load_quads(in); }

  static Scales load_scales(const std::int8_t* in) {
    return each([&](std::size_t i) { return std::int16_t{in[i]}; });
  }
  /// 8 bytes hold the indices of lanes 0 to 7 in their low nibbles, and of the rest in the high.
  static void look_up_scales(const std::int8_t* in, const std::int8_t* levels, std::int8_t* out) {
    for (std::size_t i = 0; i < lanes; ++i)
      out[i] = levels[static_cast<std::uint8_t>(in[i % 8]) >> (i / 8 * 4) & 15U];
  }
  static Offsets load_offsets(const std::int8_t* first, const std::int8_t* second) {
    return {load_scales(first), load_scales(second)};
  }
  /// `halves` are the sums of the two halves of a group of activations.
  static Ints add_offsets(const Ints& sums, const Offsets& offsets, const std::int16_t* halves) {
    return each([&](std::size_t i) {
      return sums[i] + offsets[0][i] * halves[0] + offsets[1][i] * halves[1];
    });
  }
  static Scales unit_scales() {
    return each([](std::size_t) { return std::int16_t{1}; });
  }

  /// Rounds a group's values, and sets its sums and starts.
  static void store_group(ActivationGroup& group, const Floats& low, const Floats& high) {
    store_rounded(group.values, low);
    store_rounded(group.values + lanes, high);
    for (std::size_t half = 0; half < 2; ++half) {
      const std::int8_t* values = group.values + half * lanes;
      group.sums[half] = static_cast<std::int16_t>(std::accumulate(values, values + lanes, 0));
    }
    for (std::size_t pair = 0; pair < 2; ++pair) {
      const auto start = [&](std::size_t first, std::size_t end) {
        const std::int8_t* at = group.values + 2 * pair;
        int sum = 0;
        for (std::size_t i = first; i < end; i += quad) sum += at[i] + at[i + 1];
        return static_cast<std::int16_t>(-codec::codebook_bias * sum);
      };
      group.starts[0][pair] = start(0, 32);
      group.starts[1][pair] = start(0, 16);
      group.starts[2][pair] = start(16, 32);
    }
  }
  static Run begin_run(const std::int16_t* starts) {
    return {each([&](std::size_t) { return starts[0]; }),
            each([&](std::size_t) { return starts[1]; })};
  }
  static Run add_to_run(const Run& run, const Quads& weights, const std::int8_t* values) {
    const auto pair = [&](std::size_t c) {
      return each([&](std::size_t i) {
        return static_cast<std::int16_t>(run[c / 2][i] + weights[c][i] * values[c] +
                                         weights[c + 1][i] * values[c + 1]);
      });
    };
    return {pair(0), pair(2)};
  }
  static Ints end_run(const Run& run, const Scales& scales) {
    return each([&](std::size_t i) { return run[0][i] * scales[i] + run[1][i] * scales[i]; });
  }

  /// sums + scales x (weights . values), for values within ±127.
  static Ints dot_signed(const Ints& sums, const Quads& weights, const std::int8_t* values,
                         const Scales& scales) {
    return add(sums, end_run(add_to_run({}, weights, values), scales));
  }
  /// Sixteen values, each quad in the order 0, 2, 1, 3.
  static void widen_quads(const std::int8_t* in, std::int16_t* out) {
    for (std::size_t i = 0; i < lanes; ++i)
      out[i] = std::int16_t{in[(i & 12) | (i & 1) << 1 | (i & 2) >> 1]};
  }
  /// Bytes `half` and `half + 2` of each quad.
  DRYWOOD_NOINLINE static Run load_words(const std::byte* in, std::size_t half) {
    const auto* bytes = reinterpret_cast<const std::int8_t*>(in) + half;
    return {each([&](std::size_t i) { return std::int16_t{bytes[i * quad]}; }),
            each([&](std::size_t i) { return std::int16_t{bytes[i * quad + 2]}; })};
  }
  static Ints dot_words(const Ints& sums, const Run& words, const std::int16_t* values) {
    return each([&](std::size_t i) {
      return sums[i] + static_cast<std::int16_t>(words[0][i] * values[0] + words[1][i] * values[1]);
    });
  }
  static Ints end_words(const Ints& sums) { return sums; }

  /// sums + weights . values, for values from 0 to 127.
  static Ints dot_unsigned(const Ints& sums, const Quads& weights, const std::int8_t* values) {
    return dot_signed(sums, weights, values, unit_scales());
  }
};

}  // namespace

constinit const KernelSet portable_kernels = make_kernel_set<Portable>("portable");

}  // namespace drywood::kernels
