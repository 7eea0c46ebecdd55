// The kernels for x86 CPUs with AVX2, FMA and F16C. Sixteen lanes are two registers.
#include <immintrin.h>

#include <xsimd/xsimd.hpp>

#include "kernels/kernel_set.hpp"

namespace drywood::kernels {
namespace {

struct Avx2 {
  // How many rows fit the 16 registers.
  static constexpr std::size_t direct_rows = 4;
  static constexpr std::size_t panel_rows = 4;

  using Batch = xsimd::batch<float, xsimd::fma3<xsimd::avx2>>;

  struct Floats {
    Batch low;
    Batch high;
    Floats operator+(Floats b) const { return {low + b.low, high + b.high}; }
    Floats operator-(Floats b) const { return {low - b.low, high - b.high}; }
    Floats operator*(Floats b) const { return {low * b.low, high * b.high}; }
    Floats operator/(Floats b) const { return {low / b.low, high / b.high}; }
  };

  static Floats splat(float value) { return {Batch(value), Batch(value)}; }
  static Floats load(const float* in) {
    return {Batch::load_unaligned(in), Batch::load_unaligned(in + 8)};
  }
  static void store(float* out, Floats x) {
    x.low.store_unaligned(out);
    x.high.store_unaligned(out + 8);
  }
  static Floats fma(Floats a, Floats b, Floats c) {
    return {xsimd::fma(a.low, b.low, c.low), xsimd::fma(a.high, b.high, c.high)};
  }
  static Floats abs(Floats x) { return {xsimd::abs(x.low), xsimd::abs(x.high)}; }
  // Not xsimd's, whose choice of operand for NaN differs between its versions.
  static Floats max(Floats a, Floats b) {
    return {_mm256_max_ps(a.low, b.low), _mm256_max_ps(a.high, b.high)};
  }
  static Floats min(Floats a, Floats b) {
    return {_mm256_min_ps(a.low, b.low), _mm256_min_ps(a.high, b.high)};
  }

  template <class Combine>
  static float fold(Floats x, Combine combine) {
    const auto half = [](__m256 v) { return _mm256_extractf128_ps(v, 1); };
    __m128 v = combine(combine(_mm256_castps256_ps128(x.low), _mm256_castps256_ps128(x.high)),
                       combine(half(x.low), half(x.high)));
    v = combine(v, _mm_movehl_ps(v, v));
    return _mm_cvtss_f32(combine(v, _mm_movehdup_ps(v)));
  }
  static float sum(Floats x) {
    return fold(x, [](__m128 a, __m128 b) { return _mm_add_ps(a, b); });
  }
  static float largest(Floats x) {
    return fold(x, [](__m128 a, __m128 b) { return _mm_max_ps(a, b); });
  }

  static Floats keep_first(Floats x, std::size_t count) {
    const auto keep = [](Batch v, int first) {
      const __m256i index = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
      return _mm256_and_ps(
          v, _mm256_castsi256_ps(_mm256_cmpgt_epi32(_mm256_set1_epi32(first), index)));
    };
    return {keep(x.low, static_cast<int>(count)), keep(x.high, static_cast<int>(count) - 8)};
  }

  static Floats times_power_of_two(Floats x, Floats shifted) {
    const auto scale = [](Batch v, Batch n) {
      return _mm256_castsi256_ps(
          _mm256_add_epi32(_mm256_castps_si256(v), _mm256_slli_epi32(_mm256_castps_si256(n), 23)));
    };
    return {scale(x.low, shifted.low), scale(x.high, shifted.high)};
  }

  static void store_rounded(std::int8_t* out, Floats x) {
    const __m256i words = _mm256_packs_epi32(_mm256_cvtps_epi32(x.low), _mm256_cvtps_epi32(x.high));
    const __m128i bytes =
        _mm_packs_epi16(_mm256_castsi256_si128(words), _mm256_extracti128_si256(words, 1));
    // Packing works within 128-bit halves, which leaves the two middle quads swapped.
    _mm_storeu_si128(reinterpret_cast<__m128i*>(out), _mm_shuffle_epi32(bytes, 0xD8));
  }

  static Floats load_halves(const std::uint16_t* in) {
    return {_mm256_cvtph_ps(load_128(in)), _mm256_cvtph_ps(load_128(in + 8))};
  }
  static void store_halves(std::uint16_t* out, Floats x) {
    auto* at = reinterpret_cast<__m128i*>(out);
    _mm_storeu_si128(at, _mm256_cvtps_ph(x.low, _MM_FROUND_TO_NEAREST_INT));
    _mm_storeu_si128(at + 1, _mm256_cvtps_ph(x.high, _MM_FROUND_TO_NEAREST_INT));
  }

  struct Pair {
    __m256i low;
    __m256i high;
  };
  using Ints = Pair;
  using Quads = Pair;
  using Run = Pair;     // Two 16-bit sums a lane. They may wrap on the way; their ends are right.
  using Scales = Pair;  // The lane's factor in both of its 16-bit halves.
  using Table = __m256i;

  static __m128i load_128(const void* in) {
    return _mm_loadu_si128(static_cast<const __m128i*>(in));
  }
  static __m256i load_256(const void* in) {
    return _mm256_loadu_si256(static_cast<const __m256i*>(in));
  }
  static __m256i splat_quad(const void* in) {
    // The float form is a plain load on every CPU; the integer form takes a vector port on some.
    float bits = 0;
    std::memcpy(&bits, in, sizeof bits);
    return _mm256_castps_si256(_mm256_set1_ps(bits));
  }
  /// Keeps the compiler from regrouping a chain of sums, which would spill registers.
  static Pair pinned(Pair x) {
    asm("" : "+x"(x.low), "+x"(x.high));
    return x;
  }

  static Ints add(Ints a, Ints b) {
    return {_mm256_add_epi32(a.low, b.low), _mm256_add_epi32(a.high, b.high)};
  }
  static Floats to_floats(Ints x) {
    return {_mm256_cvtepi32_ps(x.low), _mm256_cvtepi32_ps(x.high)};
  }

  static Quads load_quads(const std::byte* in) { return {load_256(in), load_256(in + 32)}; }

  static Table load_table(const std::int8_t* levels) {
    return _mm256_add_epi8(_mm256_broadcastsi128_si256(load_128(levels)),
                           _mm256_set1_epi8(codec::level_bias));
  }
  static Quads look_up(const std::byte* in, Table table) {
    const __m256i codes = load_256(in);
    const __m256i nibble = _mm256_set1_epi8(15);
    return {_mm256_shuffle_epi8(table, _mm256_and_si256(codes, nibble)),
            _mm256_shuffle_epi8(table, _mm256_and_si256(_mm256_srli_epi16(codes, 4), nibble))};
  }
  static void unpack_sextets(const std::byte* in, Quads (&out)[2]) {
    const __m256i sextet = _mm256_set1_epi8(63);
    __m256i tops = _mm256_setzero_si256();
    const auto take = [&](const std::byte* at) {
      const __m256i codes = load_256(at);
      tops = _mm256_srli_epi16(_mm256_or_si256(tops, _mm256_andnot_si256(sextet, codes)), 2);
      return _mm256_and_si256(codes, sextet);
    };
    out[0].low = take(in);
    out[0].high = take(in + 32);
    out[1].low = take(in + 64);
    out[1].high = tops;
  }

  static Scales load_scales(const std::int8_t* in) {
    // Each byte goes to the top of two words, from where an arithmetic shift extends its sign.
    const __m256i bytes = _mm256_broadcastsi128_si256(load_128(in));
    const auto spread = [&](int first) {
      const __m256i from = _mm256_mullo_epi32(
          _mm256_add_epi32(_mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7), _mm256_set1_epi32(first)),
          _mm256_set1_epi32(0x01010101));
      return _mm256_srai_epi16(_mm256_shuffle_epi8(bytes, from), 8);
    };
    return {spread(0), spread(8)};
  }
  static Scales unit_scales() { return {_mm256_set1_epi16(1), _mm256_set1_epi16(1)}; }

  static Run begin_run(const std::int16_t* starts) {
    return {splat_quad(starts), splat_quad(starts)};
  }
  // vpmaddubsw saturates, but its pairs reach only 2 x 63 x 127 here and 2 x 128 x 127 below.
  static Run add_to_run(Run run, Quads levels, const std::int8_t* values) {
    const __m256i x = splat_quad(values);
    return pinned({_mm256_add_epi16(run.low, _mm256_maddubs_epi16(levels.low, x)),
                   _mm256_add_epi16(run.high, _mm256_maddubs_epi16(levels.high, x))});
  }
  static Ints end_run(Run run, Scales scales) {
    return {_mm256_madd_epi16(run.low, scales.low), _mm256_madd_epi16(run.high, scales.high)};
  }

  static Ints dot_signed(Ints sums, Quads weights, const std::int8_t* values, Scales scales) {
    const __m256i x = splat_quad(values);
    const auto pairs = [&](__m256i w) {
      return _mm256_maddubs_epi16(_mm256_abs_epi8(w), _mm256_sign_epi8(x, w));
    };
    return pinned(add(sums, end_run({pairs(weights.low), pairs(weights.high)}, scales)));
  }
  static Ints dot_unsigned(Ints sums, Quads weights, const std::int8_t* values) {
    const __m256i x = splat_quad(values);
    const Run pairs{_mm256_maddubs_epi16(x, weights.low), _mm256_maddubs_epi16(x, weights.high)};
    return pinned(add(sums, end_run(pairs, unit_scales())));
  }
};

}  // namespace

constinit const KernelSet avx2_kernels = make_kernel_set<Avx2>("avx2");

}  // namespace drywood::kernels
