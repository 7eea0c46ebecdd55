// The kernels for x86 CPUs with AVX2, FMA and F16C.
#include "kernels/x86_256.hpp"

namespace drywood::kernels {
namespace {

/// Here a `Run` is two 16-bit sums for each lane. They may wrap around while they are accumulated,
/// but their final values fit.
struct Avx2 : X86Pairs {
  static constexpr std::size_t direct_rows = 4;
  static constexpr std::size_t panel_rows = 4;
  static constexpr std::size_t paired_blocks_ahead = 6;
  static constexpr bool wide_runs = false;

  static Quads load_octets(const std::byte* in) { return load_quads(in); }

  /// The lane's factor, in both of its 16-bit halves.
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

  static void store_group(ActivationGroup& group, Floats low, Floats high) {
    const __m256i values = _mm256_set_m128i(rounded(high), rounded(low));
    store_values(group, values);
    __m256i sums = _mm256_maddubs_epi16(_mm256_set1_epi8(codec::codebook_bias), values);
    sums = _mm256_add_epi16(sums, _mm256_shuffle_epi32(sums, 0x4E));
    sums = _mm256_add_epi16(sums, _mm256_shuffle_epi32(sums, 0xB1));
    sums = _mm256_sub_epi16(_mm256_setzero_si256(), sums);
    const __m128i first = _mm256_castsi256_si128(sums);
    const __m128i second = _mm256_extracti128_si256(sums, 1);
    _mm_storeu_si32(group.starts[0], _mm_add_epi16(first, second));
    _mm_storeu_si64(group.starts[1], _mm_unpacklo_epi32(first, second));
  }
  // vpmaddubsw saturates, but its pairs reach only 2 x 63 x 127 here and 2 x 128 x 127 below.
  static Run add_to_run(Run run, Quads weights, const std::int8_t* values) {
    const __m256i x = splat_quad(values);
    return pinned({_mm256_add_epi16(run.low, _mm256_maddubs_epi16(weights.low, x)),
                   _mm256_add_epi16(run.high, _mm256_maddubs_epi16(weights.high, x))});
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

  static void widen_quads(const std::int8_t* in, std::int16_t* out) {
    const __m128i order = _mm_setr_epi8(0, 2, 1, 3, 4, 6, 5, 7, 8, 10, 9, 11, 12, 14, 13, 15);
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(out),
                        _mm256_cvtepi8_epi16(_mm_shuffle_epi8(load_128(in), order)));
  }
  /// Leaves each value multiplied by 256, which saves an instruction. `end_words` divides it out.
  static Pair load_words(const std::byte* in, std::size_t half) {
    const auto words = [&](__m256i bytes) {
      return half == 0 ? _mm256_slli_epi16(bytes, 8)
                       : _mm256_and_si256(bytes, _mm256_set1_epi16(-256));
    };
    return {words(load_256(in)), words(load_256(in + 32))};
  }
  static Ints dot_words(Ints sums, Pair words, const std::int16_t* values) {
    const __m256i x = splat_quad(values);
    return pinned(add(sums, end_run(words, {x, x})));
  }
  static Ints end_words(Ints sums) {
    return {_mm256_srai_epi32(sums.low, 8), _mm256_srai_epi32(sums.high, 8)};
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
