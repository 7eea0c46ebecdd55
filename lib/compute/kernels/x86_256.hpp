// What the instruction sets with 256-bit registers share. Sixteen lanes are two registers.
#pragma once

#include <immintrin.h>

#include "kernels/float_lanes.hpp"
#include "kernels/kernel_set.hpp"
#include "kernels/x86.hpp"

namespace drywood::kernels {
namespace {

struct X86Pairs : X86, FloatLanes<Avx2Register> {
  static constexpr std::size_t queries = 4;
  static constexpr std::size_t tiles = 1;

  static Floats largest_of_each(const Floats (&x)[8]) {
    const auto own = [&](std::size_t i) { return _mm256_max_ps(x[i].at[0], x[i].at[1]); };
    const auto of_two = [&](std::size_t i) {
      return _mm256_max_ps(_mm256_unpacklo_ps(own(i), own(i + 1)),
                           _mm256_unpackhi_ps(own(i), own(i + 1)));
    };
    const auto of_four = [&](std::size_t i) {
      return _mm256_max_ps(_mm256_shuffle_ps(of_two(i), of_two(i + 2), 0x44),
                           _mm256_shuffle_ps(of_two(i), of_two(i + 2), 0xEE));
    };
    const __m256 all = _mm256_max_ps(_mm256_permute2f128_ps(of_four(0), of_four(4), 0x20),
                                     _mm256_permute2f128_ps(of_four(0), of_four(4), 0x31));
    return {{all, all}};
  }

  static __m128i rounded(Floats x) {
    const __m256i words =
        _mm256_packs_epi32(_mm256_cvtps_epi32(x.at[0]), _mm256_cvtps_epi32(x.at[1]));
    const __m128i bytes =
        _mm_packs_epi16(_mm256_castsi256_si128(words), _mm256_extracti128_si256(words, 1));
    // Packing works within 128-bit halves, which leaves the two middle quads swapped.
    return _mm_shuffle_epi32(bytes, 0xD8);
  }
  static void store_rounded(std::int8_t* out, Floats x) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(out), rounded(x));
  }

  static Floats load_halves(const std::uint16_t* in) {
    return {{_mm256_cvtph_ps(load_128(in)), _mm256_cvtph_ps(load_128(in + 8))}};
  }
  static void store_halves(std::uint16_t* out, Floats x) {
    auto* at = reinterpret_cast<__m128i*>(out);
    _mm_storeu_si128(at, _mm256_cvtps_ph(x.at[0], _MM_FROUND_TO_NEAREST_INT));
    _mm_storeu_si128(at + 1, _mm256_cvtps_ph(x.at[1], _MM_FROUND_TO_NEAREST_INT));
  }

  struct Pair {
    __m256i low;
    __m256i high;
  };
  using Ints = Pair;
  using Quads = Pair;
  using Run = Pair;
  using Scales = Pair;
  using Offsets = Pair;
  using Table = __m256i;

  static __m256i splat_quad(const void* in) {
    // The float form is a plain load on every CPU; the integer form takes a vector port on some.
    float bits = 0;
    std::memcpy(&bits, in, sizeof bits);
    return _mm256_castps_si256(_mm256_set1_ps(bits));
  }
  static Pair pinned(Pair x) {
    pin(x.low, x.high);
    return x;
  }

  static Ints add(Ints a, Ints b) {
    return {_mm256_add_epi32(a.low, b.low), _mm256_add_epi32(a.high, b.high)};
  }
  static Floats to_floats(Ints x) {
    return {{_mm256_cvtepi32_ps(x.low), _mm256_cvtepi32_ps(x.high)}};
  }

  static Quads load_quads(const std::byte* in) { return {load_256(in), load_256(in + 32)}; }

  static Table load_table(const std::int8_t* levels) {
    return _mm256_add_epi8(_mm256_broadcastsi128_si256(load_128(levels)),
                           _mm256_set1_epi8(codec::codebook_bias));
  }
  static Pair load_nibbles(const std::byte* in) {
    __m256i bytes = load_256(in);
    pin(bytes);  // GCC would load them twice, and few rows are short of load ports.
    const __m256i nibble = _mm256_set1_epi8(15);
    return {_mm256_and_si256(bytes, nibble), _mm256_and_si256(_mm256_srli_epi16(bytes, 4), nibble)};
  }
  static Quads look_up(const std::byte* in, Table table) {
    const Pair codes = load_nibbles(in);
    return {_mm256_shuffle_epi8(table, codes.low), _mm256_shuffle_epi8(table, codes.high)};
  }
  /// Looks up 16 or 32 by a nibble of fifth bits, which four quads share, and adds the low bits.
  static Quads unpack_quintets(const std::byte* in, const std::byte* fifths, std::size_t k) {
    alignas(32) static constexpr auto tables = [] {
      std::array<std::int8_t, 128> entries{};  // For each of the nibble's bits, its table twice.
      for (std::size_t i = 0; i < 128; ++i) entries[i] = (i % 16 >> i / 32 & 1) != 0 ? 32 : 16;
      return entries;
    }();
    const __m256i table = load_256(reinterpret_cast<const std::byte*>(&tables) + k % 4 * 32);
    const auto join = [&](__m256i low_bits, const std::byte* at) {
      const Pair indices = load_nibbles(at);
      return _mm256_add_epi8(low_bits,
                             _mm256_shuffle_epi8(table, k < 4 ? indices.low : indices.high));
    };
    const Pair codes = load_nibbles(in);
    return {join(codes.low, fifths), join(codes.high, fifths + 32)};
  }
  static Quads unpack_sextets(const std::byte* in, bool second) {
    const __m256i sextet = _mm256_set1_epi8(63);
    const auto low = [&](std::size_t at) { return _mm256_and_si256(load_256(in + at), sextet); };
    if (!second) return {low(0), low(32)};
    __m256i tops = _mm256_setzero_si256();
    for (std::size_t at = 0; at < 96; at += 32) {
      tops = _mm256_srli_epi16(
          _mm256_or_si256(tops, _mm256_andnot_si256(sextet, load_256(in + at))), 2);
    }
    return {low(64), tops};
  }

  static Offsets load_offsets(const std::int8_t* first, const std::int8_t* second) {
    return {_mm256_cvtepi8_epi16(_mm_unpacklo_epi8(load_128(first), load_128(second))),
            _mm256_cvtepi8_epi16(_mm_unpackhi_epi8(load_128(first), load_128(second)))};
  }
  static Ints add_offsets(Ints sums, Offsets offsets, const std::int16_t* halves) {
    const __m256i x = splat_quad(halves);
    return add(sums, {_mm256_madd_epi16(offsets.low, x), _mm256_madd_epi16(offsets.high, x)});
  }

  static Run begin_run(const std::int16_t* starts) {
    return {splat_quad(starts), splat_quad(starts)};
  }
};

}  // namespace
}  // namespace drywood::kernels
