#include "tune/row_math.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <random>

#include "base/compiler.hpp"
#include "base/cpu.hpp"
#include "base/exact_math.hpp"
#include "codec/constants.hpp"

namespace drywood::tune {
namespace {

#ifdef DRYWOOD_X86_64

// Only code that is inlined into these two functions is compiled for their instruction sets, so the
// linker cannot pick such a copy of a function for use on other CPUs.
template <class Loops>
DRYWOOD_TARGET("avx2")
DRYWOOD_FLATTEN auto on_avx2(const Loops& loops) {
  return loops();
}

template <class Loops>
DRYWOOD_TARGET("avx512f,avx512dq,avx512bw,avx512vl")
DRYWOOD_FLATTEN auto on_avx512(const Loops& loops) {
  return loops();
}

template <class Loops>
auto on_widest_vectors(const Loops& loops) {
  const CpuFeatures cpu = cpu_features();
  if (cpu.avx512_vnni) return on_avx512(loops);
  return cpu.avx2 ? on_avx2(loops) : loops();
}

#else

template <class Loops>
auto on_widest_vectors(const Loops& loops) {
  return loops();
}

#endif

/// The kernels' exp, in a form that compilers vectorise. Its tighter clamp keeps the products of
/// probabilities and gradients clear of subnormals, which are slow.
DRYWOOD_ALWAYS_INLINE inline float vector_exp(float x) {
  constexpr float limit = 30;
  x = x < -limit ? -limit : x;
  x = x > limit ? limit : x;
  const float shifted = x * codec::log2_e + codec::rounding_shift;
  const float n = shifted - codec::rounding_shift;
  const float r = x - n * codec::ln2_high - n * codec::ln2_low;
  const auto& c = codec::exp_series;
  const float series = (((((c[0] * r + c[1]) * r + c[2]) * r + c[3]) * r + c[4]) * r + 1) * r + 1;
  return std::bit_cast<float>(std::bit_cast<std::uint32_t>(series) +
                              (std::bit_cast<std::uint32_t>(shifted) << 23));
}

DRYWOOD_ALWAYS_INLINE inline float sigmoid(float x) { return 1 / (1 + vector_exp(-x)); }

/// An activation is height * gating, and `up` becomes the factor on that.
struct Point {
  float height;
  float gating;
  float slope;  ///< Of their product.
};

struct PlainFactor {
  DRYWOOD_ALWAYS_INLINE static float factor(float up) { return up; }
  DRYWOOD_ALWAYS_INLINE static float factor_slope(float /*up*/) { return 1; }
};

/// x * sigmoid(x * (linear + cubic * x^2)).
struct Swish : PlainFactor {
  DRYWOOD_ALWAYS_INLINE Point at(float x) const {
    const float s = sigmoid(x * (linear + cubic * x * x));
    return {x, s, s + x * s * (1 - s) * (linear + 3 * cubic * x * x)};
  }

  float linear;
  float cubic;
};

struct ClampedSwish {
  static constexpr float limit = codec::clamped_silu_limit;

  DRYWOOD_ALWAYS_INLINE static Point at(float x) {
    const Point point = Swish{{}, codec::clamped_silu_slope, 0}.at(x < limit ? x : limit);
    return {point.height, point.gating, x < limit ? point.slope : 0};
  }
  DRYWOOD_ALWAYS_INLINE static float factor(float up) {
    const float below = up < limit ? up : limit;
    return (below > -limit ? below : -limit) + 1;
  }
  DRYWOOD_ALWAYS_INLINE static float factor_slope(float up) { return std::abs(up) < limit ? 1 : 0; }
};

struct Logistic : PlainFactor {
  DRYWOOD_ALWAYS_INLINE static Point at(float x) {
    const float s = sigmoid(x);
    return {1, s, s * (1 - s)};
  }
};

struct Line : PlainFactor {
  DRYWOOD_ALWAYS_INLINE static Point at(float x) { return {x, 1, 1}; }
};

template <class Curve>
DRYWOOD_ALWAYS_INLINE inline float value_at(const Curve& curve, float x) {
  const Point point = curve.at(x);
  return point.height * point.gating;
}

/// Calls `loops` with the curve. GELU's two forms differ by less than packed products can show.
template <class Loops>
void with_curve(Activation activation, const Loops& loops) {
  const auto run = [&](auto curve) { on_widest_vectors([=] { loops(curve); }); };
  switch (activation) {
    case Activation::silu: return run(Swish{{}, 1, 0});
    case Activation::gelu:
    case Activation::gelu_erf: return run(Swish{{}, codec::gelu_linear, codec::gelu_cubic});
    case Activation::clamped_silu: return run(ClampedSwish());
    case Activation::sigmoid: return run(Logistic());
    case Activation::identity: return run(Line());
  }
}

/// Folds `term(i)` for each i below `size` into `start`, in an order that no vector width changes:
/// into 16 partial results, whose upper half then joins the lower, four times.
template <class Term, class Combine>
DRYWOOD_ALWAYS_INLINE inline float fold(std::size_t size, float start, const Term& term,
                                        const Combine& combine) {
  constexpr std::size_t lanes = codec::lanes;
  float parts[lanes];
  for (float& part : parts) part = start;
  std::size_t first = 0;
  for (; first + lanes <= size; first += lanes) {
#pragma omp simd
    for (std::size_t j = 0; j < lanes; ++j) parts[j] = combine(parts[j], term(first + j));
  }
  for (std::size_t j = 0; first + j < size; ++j) parts[j] = combine(parts[j], term(first + j));
  for (std::size_t half = lanes / 2; half > 0; half /= 2) {
    for (std::size_t j = 0; j < half; ++j) parts[j] = combine(parts[j], parts[j + half]);
  }
  return parts[0];
}

template <class Term>
DRYWOOD_ALWAYS_INLINE inline float sum_of(std::size_t size, const Term& term) {
  return fold(size, 0, term, [](float a, float b) { return a + b; });
}

DRYWOOD_ALWAYS_INLINE inline float inner_product(const float* a, const float* b, std::size_t size) {
  return sum_of(size, [=](std::size_t i) { return a[i] * b[i]; });
}

DRYWOOD_ALWAYS_INLINE inline float largest_of(const float* values, std::size_t size) {
  return fold(
      size, values[0], [=](std::size_t i) { return values[i]; },
      [](float a, float b) { return b > a ? b : a; });
}

/// Sets out = exp(values - shift), and returns the sum of `out`.
DRYWOOD_ALWAYS_INLINE inline float exponentiate(const float* values, float shift, std::size_t size,
                                                float* out) {
#pragma omp simd
  for (std::size_t i = 0; i < size; ++i) out[i] = vector_exp(values[i] - shift);
  return sum_of(size, [=](std::size_t i) { return out[i]; });
}

}  // namespace

float dot(const float* a, const float* b, std::size_t size) noexcept {
  return on_widest_vectors([=] { return inner_product(a, b, size); });
}

float largest_magnitude(const float* values, std::size_t size) noexcept {
  return on_widest_vectors([=] {
    std::int32_t largest = 0;
    for (std::size_t i = 0; i < size; ++i) {
      largest = std::max(largest, std::bit_cast<std::int32_t>(values[i]) & 0x7FFFFFFF);
    }
    return std::bit_cast<float>(largest);
  });
}

void add_multiple(float factor, const float* values, std::size_t size, float* sums) noexcept {
  on_widest_vectors([=] {
#pragma omp simd
    for (std::size_t i = 0; i < size; ++i) sums[i] += factor * values[i];
  });
}

void add_group_multiples(const float* factors, const float* groups, std::size_t count,
                         float* sums) noexcept {
  on_widest_vectors([=] {
    constexpr std::size_t size = codec::group_size;
    float total[size];
    std::copy_n(sums, size, total);
    for (std::size_t g = 0; g < count; ++g) {
#pragma omp simd
      for (std::size_t i = 0; i < size; ++i) total[i] += factors[g] * groups[g * size + i];
    }
    std::copy_n(total, size, sums);
  });
}

void add_squares(const float* values, std::size_t size, float* sums) noexcept {
  on_widest_vectors([=] {
#pragma omp simd
    for (std::size_t i = 0; i < size; ++i) sums[i] += values[i] * values[i];
  });
}

void norm_backward(const Norm& norm, const float* in, float* d_out) noexcept {
  on_widest_vectors([in, d_out, gain = norm.gain.data(), size = norm.gain.size(),
                     epsilon = norm.epsilon, centred = norm.bias != nullptr] {
    const auto count = static_cast<float>(size);
    const float mean = centred ? sum_of(size, [=](std::size_t i) { return in[i]; }) / count : 0;
    const auto x = [=](std::size_t i) { return in[i] - mean; };
    const auto d = [=](std::size_t i) { return d_out[i] * gain[i]; };
    const float squares = sum_of(size, [=](std::size_t i) { return x(i) * x(i); });
    const float along = sum_of(size, [=](std::size_t i) { return d(i) * x(i); });
    // A norm's output does not depend on its input's length, nor LayerNorm's on its mean, so the
    // gradient has no component in those directions.
    const float factor = 1 / std::sqrt(squares / count + epsilon);
    const float stretch = along / count * factor * factor;
    const float shift = centred ? sum_of(size, d) / count : 0;
#pragma omp simd
    for (std::size_t i = 0; i < size; ++i) d_out[i] = factor * (d(i) - shift - x(i) * stretch);
  });
}

void activate(Activation activation, const float* gate, const float* up, std::size_t size,
              float* out) noexcept {
  with_curve(activation, [=](auto curve) {
#pragma omp simd
    for (std::size_t i = 0; i < size; ++i) out[i] = value_at(curve, gate[i]);
    if (up == nullptr) return;
#pragma omp simd
    for (std::size_t i = 0; i < size; ++i) out[i] *= curve.factor(up[i]);
  });
}

void activate_backward(Activation activation, const float* gate, const float* up, std::size_t size,
                       float* d_out, float* d_up) noexcept {
  with_curve(activation, [=](auto curve) {
    // As a function, this keeps its `Point` in registers, which the body of a simd loop would not.
    const auto step = [=](std::size_t i, bool gated) DRYWOOD_INLINE_LAMBDA {
      const Point point = curve.at(gate[i]);
      const float d = d_out[i];
      if (gated) d_up[i] = d * point.height * point.gating * curve.factor_slope(up[i]);
      d_out[i] = (gated ? d * curve.factor(up[i]) : d) * point.slope;
    };
    if (up == nullptr) {
#pragma omp simd
      for (std::size_t i = 0; i < size; ++i) step(i, false);
      return;
    }
#pragma omp simd
    for (std::size_t i = 0; i < size; ++i) step(i, true);
  });
}

void channel_backward(bool delta_rule, std::span<ChannelRow> rows, std::size_t size,
                      const float* inputs, float* d_inputs, float* scratch) noexcept {
  on_widest_vectors([=] {
    const std::size_t keys_at = rows.size() * size;
    const auto surprise = [](const ChannelRow& row) {
      return row.value - row.decay * row.recalled;
    };
    float* d_state = scratch;
    float* states = scratch + size;  // Before each row, and after the last.
    std::fill_n(scratch, 2 * size, 0.0F);
    for (std::size_t r = 0; r < rows.size(); ++r) {
      const float* key = inputs + keys_at + r * size;
      const float* before = states + r * size;
      float* after = states + (r + 1) * size;
      rows[r].recalled = delta_rule ? inner_product(before, key, size) : 0;
      const float change = rows[r].strength * surprise(rows[r]);
      const float decay = rows[r].decay;
#pragma omp simd
      for (std::size_t i = 0; i < size; ++i) {
        after[i] = change * key[i] + (decay * before[i] + codec::state_floor);
      }
    }
    for (std::size_t r = rows.size(); r-- > 0;) {
      ChannelRow& row = rows[r];
      const float* query = inputs + r * size;
      const float* key = query + keys_at;
      float* d_query = d_inputs + r * size;
      float* d_key = d_query + keys_at;
      const float* before = states + r * size;
      const float d_out = row.d_out;
      const float decay = row.decay;
#pragma omp simd
      for (std::size_t i = 0; i < size; ++i) {
        d_query[i] += d_out * before[size + i];
        d_state[i] += d_out * query[i];
      }
      const float d_change = inner_product(d_state, key, size);
      row.d_strength += d_change * surprise(row);
      row.d_value = d_change * row.strength;
      const float d_recall = delta_rule ? -row.d_value : 0;
      row.d_decay += inner_product(d_state, before, size) + d_recall * row.recalled;
      const float change = row.strength * surprise(row);
#pragma omp simd
      for (std::size_t i = 0; i < size; ++i) {
        d_key[i] += change * d_state[i] + d_recall * decay * before[i];
        d_state[i] = decay * (d_state[i] + d_recall * key[i]);
      }
    }
  });
}

void softmax(float* values, std::size_t size, const float* sink) noexcept {
  on_widest_vectors([=] {
    float top = largest_of(values, size);
    if (sink != nullptr) top = std::max(top, *sink);
    const float sum = exponentiate(values, top, size, values);
    const float inverse = 1 / (sink != nullptr ? sum + vector_exp(*sink - top) : sum);
#pragma omp simd
    for (std::size_t i = 0; i < size; ++i) values[i] *= inverse;
  });
}

void softmax_backward(const float* probabilities, std::size_t size,
                      float* d_probabilities) noexcept {
  on_widest_vectors([=, mean = dot(probabilities, d_probabilities, size)] {
#pragma omp simd
    for (std::size_t i = 0; i < size; ++i)
      d_probabilities[i] = probabilities[i] * (d_probabilities[i] - mean);
  });
}

double divergence(const float* logits, float* teacher, std::size_t size, float weight,
                  float* scratch) noexcept {
  return on_widest_vectors([=] {
    const float student_top = largest_of(logits, size);
    const float student_sum = exponentiate(logits, student_top, size, scratch);
    const float teacher_top = largest_of(teacher, size);
    const float gap = sum_of(size, [=](std::size_t i) {
      const float below = teacher[i] - teacher_top;
      teacher[i] = vector_exp(below);
      return teacher[i] * (below - (logits[i] - student_top));
    });
    const float teacher_sum = sum_of(size, [=](std::size_t i) { return teacher[i]; });
    const float student_weight = weight / student_sum;
    const float teacher_weight = weight / teacher_sum;
#pragma omp simd
    for (std::size_t i = 0; i < size; ++i) {
      teacher[i] = scratch[i] * student_weight - teacher[i] * teacher_weight;
    }
    const double ratio = double{student_sum} / teacher_sum;
    return double{gap} / teacher_sum + (std::isfinite(ratio) ? exact::log(ratio) : ratio);
  });
}

void draw_fisher_gradient(const float* logits, std::size_t size, std::uint64_t seed,
                          float* d_logits) noexcept {
  const auto key = static_cast<std::uint32_t>(std::mt19937_64(seed)());
  on_widest_vectors([=] {
    const float top = largest_of(logits, size);
    // This loop writes the square root of each probability, with a random sign.
#pragma omp simd
    for (std::size_t i = 0; i < size; ++i) {
      std::uint32_t bits = (static_cast<std::uint32_t>(i) + key) * 0x9E3779B1U;
      bits = (bits ^ bits >> 15U) * 0x85EBCA77U;
      bits = (bits ^ bits >> 13U) * 0xC2B2AE3DU;
      const float root = vector_exp((logits[i] - top) / 2);
      d_logits[i] = bits >> 31U != 0 ? root : -root;
    }
    const float squares = sum_of(size, [=](std::size_t i) { return d_logits[i] * d_logits[i]; });
    const float sum = sum_of(size, [=](std::size_t i) { return d_logits[i]; });
    const float unit = 1 / std::sqrt(squares);
    const float mean = sum / squares;
#pragma omp simd
    for (std::size_t i = 0; i < size; ++i) d_logits[i] *= unit * (1 - d_logits[i] * mean);
  });
}

}  // namespace drywood::tune
