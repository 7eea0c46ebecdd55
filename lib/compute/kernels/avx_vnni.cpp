// The kernels for x86 CPUs that add AVX-VNNI to AVX2.
#include "kernels/x86_256.hpp"

namespace drywood::kernels {
namespace {

struct AvxVnni : X86Pairs {
  static constexpr std::size_t direct_rows = 4;
  static constexpr std::size_t panel_rows = 5;
  static constexpr std::size_t paired_blocks_ahead = 12;
  static constexpr bool wide_runs = true;

  static Quads load_octets(const std::byte* in) {
    const __m256i bias = _mm256_set1_epi8(-128);
    return {_mm256_xor_si256(load_256(in), bias), _mm256_xor_si256(load_256(in + 32), bias)};
  }

  static Scales load_scales(const std::int8_t* in) {
    const auto widen = [](const void* at) {
      return _mm256_cvtepi8_epi32(_mm_loadl_epi64(static_cast<const __m128i*>(at)));
    };
    return {widen(in), widen(in + 8)};
  }

  static void store_group(ActivationGroup& group, Floats low, Floats high) {
    store_wide_group(group, _mm256_set_m128i(rounded(high), rounded(low)));
  }
  static Run begin_half_run(const std::int16_t* halves, std::size_t half) {
    const __m256i start =
        _mm256_madd_epi16(splat_quad(halves), _mm256_set1_epi32(half_start_factors(half)));
    return {start, start};
  }
  static Run add_to_run(Run run, Quads weights, const std::int8_t* values) {
    const __m256i x = splat_quad(values);
    return {_mm256_dpbusd_avx_epi32(run.low, weights.low, x),
            _mm256_dpbusd_avx_epi32(run.high, weights.high, x)};
  }
  static Ints end_run(Run run, Scales scales) {
    return {_mm256_mullo_epi32(run.low, scales.low), _mm256_mullo_epi32(run.high, scales.high)};
  }
  static Quads fold_scales(Quads weights, Scales scales) {
    const auto eight = [](__m256i biased, __m256i factors) {
      const __m256i digits = _mm256_sub_epi32(biased, _mm256_set1_epi32(codebook_biases));
      return _mm256_add_epi32(_mm256_mullo_epi32(digits, factors),
                              _mm256_set1_epi32(folded_biases));
    };
    return {eight(weights.low, scales.low), eight(weights.high, scales.high)};
  }

  static Ints dot_unsigned(Ints sums, Quads weights, const std::int8_t* values) {
    const __m256i x = splat_quad(values);
    return {_mm256_dpbusd_avx_epi32(sums.low, x, weights.low),
            _mm256_dpbusd_avx_epi32(sums.high, x, weights.high)};
  }
};

}  // namespace

constinit const KernelSet avx_vnni_kernels = make_kernel_set<AvxVnni>("avx-vnni");

}  // namespace drywood::kernels
