// The trait for x86 CPUs with AVX-512 F, CD, BW, DQ, VL and VNNI. Sixteen lanes are one register.
#pragma once

#include "base/compiler.hpp"

DRYWOOD_ALLOW_UNDEFINED_LANES

#include "kernels/float_lanes.hpp"
#include "kernels/kernel_set.hpp"
#include "kernels/x86.hpp"

namespace drywood::kernels {
namespace {

struct Avx512Vnni : X86, FloatLanes<Avx512Register> {
  static constexpr std::size_t direct_rows = 8;
  static constexpr std::size_t panel_rows = 6;
  static constexpr std::size_t queries = 8;
  static constexpr std::size_t tiles = 2;
  static constexpr std::size_t paired_blocks_ahead = 12;
  static constexpr bool wide_runs = true;

  using Ints = Dwords512;
  using Quads = __m512i;
  using Run = Ints;
  using Scales = Ints;
  using Offsets = __m512i;
  using Table = __m512i;

  static Floats largest_of_each(const Floats (&x)[8]) {
    const auto of_two = [&](std::size_t i) {
      const __m512 a = x[i].at[0];
      const __m512 b = x[i + 1].at[0];
      return _mm512_max_ps(_mm512_unpacklo_ps(a, b), _mm512_unpackhi_ps(a, b));
    };
    const auto of_four = [&](std::size_t i) {
      return _mm512_max_ps(_mm512_shuffle_ps(of_two(i), of_two(i + 2), 0x44),
                           _mm512_shuffle_ps(of_two(i), of_two(i + 2), 0xEE));
    };
    // Its first two quarters belong to the first four vectors, and the last two to the others.
    const __m512 both = _mm512_max_ps(_mm512_shuffle_f32x4(of_four(0), of_four(4), 0x44),
                                      _mm512_shuffle_f32x4(of_four(0), of_four(4), 0xEE));
    return {{_mm512_max_ps(_mm512_shuffle_f32x4(both, both, 0x88),
                           _mm512_shuffle_f32x4(both, both, 0xDD))}};
  }

  static __m128i rounded(Floats x) { return _mm512_cvtepi32_epi8(_mm512_cvtps_epi32(x.at[0])); }
  static void store_rounded(std::int8_t* out, Floats x) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(out), rounded(x));
  }
  static Floats load_halves(const std::uint16_t* in) { return {{_mm512_cvtph_ps(load_256(in))}}; }
  static void store_halves(std::uint16_t* out, Floats x) {
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(out),
                        _mm512_cvtps_ph(x.at[0], _MM_FROUND_TO_NEAREST_INT));
  }

  static __m512i load_twice(const std::byte* in) { return _mm512_broadcast_i64x4(load_256(in)); }
  static Ints splat_quad(const void* in) {
    std::int32_t bits = 0;
    std::memcpy(&bits, in, sizeof bits);
    return Ints(_mm512_set1_epi32(bits));
  }

  static Ints add(Ints a, Ints b) { return Ints(_mm512_add_epi32(__m512i(a), __m512i(b))); }
  static Floats to_floats(Ints x) { return {{_mm512_cvtepi32_ps(__m512i(x))}}; }

  static Quads load_quads(const std::byte* in) { return _mm512_loadu_si512(in); }
  static Quads load_octets(const std::byte* in) {
    return _mm512_xor_si512(load_quads(in), _mm512_set1_epi8(-128));
  }

  static Table load_table(const std::int8_t* levels) {
    return _mm512_add_epi8(_mm512_broadcast_i32x4(load_128(levels)),
                           _mm512_set1_epi8(codec::codebook_bias));
  }
  static __m512i load_nibbles(const std::byte* in) {
    return _mm512_and_si512(
        _mm512_srlv_epi64(load_twice(in), _mm512_setr_epi64(0, 0, 0, 0, 4, 4, 4, 4)),
        _mm512_set1_epi8(15));
  }
  static Quads look_up(const std::byte* in, Table table) {
    return _mm512_shuffle_epi8(table, load_nibbles(in));
  }
  static Quads unpack_quintets(const std::byte* in, const std::byte* fifths, std::size_t k) {
    const __m512i sixteen = _mm512_set1_epi8(16);
    const __m512i low = _mm512_or_si512(load_nibbles(in), sixteen);
    const __m512i bit = _mm512_set1_epi8(static_cast<char>(1U << k));
    return _mm512_mask_add_epi8(low, _mm512_test_epi8_mask(load_quads(fifths), bit), low, sixteen);
  }
  static Quads unpack_sextets(const std::byte* in, bool second) {
    const __m512i sextet = _mm512_set1_epi8(63);
    if (!second) return _mm512_and_si512(load_quads(in), sextet);
    const __m512i third = load_twice(in + 64);
    __m512i tops = _mm512_srli_epi16(_mm512_andnot_si512(sextet, load_twice(in)), 2);
    tops = _mm512_srli_epi16(_mm512_or_si512(tops, _mm512_andnot_si512(sextet, load_quads(in))), 2);
    tops = _mm512_srli_epi16(_mm512_or_si512(tops, _mm512_andnot_si512(sextet, third)), 2);
    return _mm512_mask_and_epi64(tops, 0x0F, third, sextet);
  }

  static Scales load_scales(const std::int8_t* in) {
    return Ints(_mm512_cvtepi8_epi32(load_128(in)));
  }

  static Offsets load_offsets(const std::int8_t* first, const std::int8_t* second) {
    return _mm512_cvtepi8_epi16(
        _mm256_set_m128i(_mm_unpackhi_epi8(load_128(first), load_128(second)),
                         _mm_unpacklo_epi8(load_128(first), load_128(second))));
  }
  static Ints add_offsets(Ints sums, Offsets offsets, const std::int16_t* halves) {
    DRYWOOD_DOT_512(dpwssd, sums, offsets, splat_quad(halves));
    return sums;
  }

  template <class Unsigned, class Signed>
  static Ints dot(Ints sums, Unsigned a, Signed b) {
    DRYWOOD_DOT_512(dpbusd, sums, a, b);
    return sums;
  }
  static void store_group(ActivationGroup& group, Floats low, Floats high) {
    store_wide_group(group, _mm256_set_m128i(rounded(high), rounded(low)));
  }
  static Run begin_run(const std::int16_t* starts) { return splat_quad(starts); }
  static Run begin_half_run(const std::int16_t* halves, std::size_t half) {
    return Run(_mm512_madd_epi16(__m512i(splat_quad(halves)),
                                 _mm512_set1_epi32(half_start_factors(half))));
  }
  static Run add_to_run(Run run, Quads weights, const std::int8_t* values) {
    return dot(run, weights, splat_quad(values));
  }
  static Ints end_run(Run run, Scales scales) {
    return Ints(_mm512_mullo_epi32(__m512i(run), __m512i(scales)));
  }
  static Quads fold_scales(Quads weights, Scales scales) {
    const __m512i digits = _mm512_sub_epi32(weights, _mm512_set1_epi32(codebook_biases));
    return _mm512_add_epi32(_mm512_mullo_epi32(digits, __m512i(scales)),
                            _mm512_set1_epi32(folded_biases));
  }
  static Ints dot_unsigned(Ints sums, Quads weights, const std::int8_t* values) {
    return dot(sums, splat_quad(values), weights);
  }
};

}  // namespace
}  // namespace drywood::kernels
