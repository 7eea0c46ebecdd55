#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>
#include <numeric>

#include "backend/each_backend.hpp"
#include "support/random_matrix.hpp"

using namespace drywood;
using namespace drywood::test;

namespace {

std::vector<float> multiply(Backend& backend, const Matrix& matrix, const std::vector<float>& in,
                            bool accumulate = false) {
  const std::size_t rows = in.size() / matrix.columns;
  std::vector<float> out(rows * matrix.rows, 0.25F);
  unwrap(backend.linear({&matrix, rows, in.data(), out.data(), accumulate}));
  return out;
}

/// Requires the product in double precision, up to what rounding the input to int8 can change.
void require_near_product(const Matrix& matrix, const std::vector<float>& in, double largest_input,
                          const std::vector<float>& out) {
  std::vector<float> weights(matrix.columns);
  double worst = 0;
  for (std::size_t output = 0; output < matrix.rows; ++output) {
    codec::decode_row(matrix, output, weights.data());
    double exact = 0;
    double bound = 1e-9;
    for (std::size_t c = 0; c < matrix.columns; ++c) {
      exact += double{weights[c]} * in[c];
      bound += std::abs(weights[c]) * largest_input / 253;
    }
    worst = std::max(worst, std::abs(out[output] - exact) / bound);
  }
  REQUIRE(worst <= 1);
}

}  // namespace

TEST_CASE("linear gives the same bits on ragged shapes") {
  Random random(1);
  const auto format =
      GENERATE(WeightFormat::int4, WeightFormat::int5, WeightFormat::int6, WeightFormat::int8);
  for (const std::size_t rows : {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 17, 151}) {
    RandomMatrix matrix(format, 1 + random.below(70), 1 + random.below(rows < 100 ? 1100 : 100),
                        random);
    CAPTURE(format, rows, matrix.view.rows, matrix.view.columns);
    const std::vector<float> in = random.reals(rows * matrix.view.columns);
    require_near_product(matrix.view, in, 1, same_on_all_backends([&](Backend& backend) {
                           return multiply(backend, matrix.view, in);
                         }));
    const std::vector<float> bias = random.reals(matrix.view.rows);
    matrix.view.bias = bias.data();
    const std::vector<float> factors = random.reals(matrix.view.columns);
    if (random.below(3) > 0) matrix.view.column_factors = factors.data();
    matrix.view.span = 32 * (1 + random.below(random.below(2) == 0 ? 4 : 32));
    CAPTURE(matrix.view.span);
    same_on_all_backends(
        [&](Backend& backend) { return multiply(backend, matrix.view, in, true); });
  }
}

TEST_CASE("linear gives the same bits in every form of version 2") {
  Random random(7);
  const std::vector<Matrix> forms = version_2_forms();
  REQUIRE(forms.size() == 24);
  for (const Matrix& form : forms) {
    for (const std::size_t rows : {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 13, 14}) {
      RandomMatrix matrix(form, 1 + random.below(70), 1 + random.below(rows % 4 == 1 ? 1100 : 300),
                          random);
      matrix.view.span = form.superblocks ? 32U << random.below(4) : 32 * (1 + random.below(12));
      CAPTURE(form.format, form.scaling, form.superblocks, form.group_offsets, rows,
              matrix.view.rows, matrix.view.columns, matrix.view.span);
      const std::vector<float> in = random.reals(rows * matrix.view.columns);
      require_near_product(matrix.view, in, 1, same_on_all_backends([&](Backend& backend) {
                             return multiply(backend, matrix.view, in);
                           }));
    }
  }
}

TEST_CASE("no sum of version 2 saturates at the extremes") {
  Random random(8);
  for (const Matrix& form : version_2_forms()) {
    RandomMatrix matrix(form, 16, 1024, random);
    matrix.view.span = form.superblocks ? 256 : 1024;
    // Between them, these bytes give the least and the greatest value, scale and offset.
    for (const auto& [codes, scales] :
         {std::pair{0, 0}, {0, 0x80}, {0xFF, 0x7F}, {0x11, 0}, {0x80, 0x80}}) {
      std::memset(matrix.bytes.data(), codes, matrix.layout.group_scales_at);
      std::memset(matrix.bytes.data() + matrix.layout.group_scales_at, scales,
                  matrix.layout.superblock_scales_at - matrix.layout.group_scales_at);
      for (const std::size_t rows : {1, 9}) {
        for (const float input : {-1.0F, 1.0F}) {
          CAPTURE(form.format, form.scaling, form.group_offsets, codes, scales, rows, input);
          const std::vector<float> in(rows * 1024, input);
          same_on_all_backends([&](Backend& b) { return multiply(b, matrix.view, in); });
        }
      }
    }
  }
}

TEST_CASE("gate and up may have different forms") {
  Random random(9);
  const std::vector<Matrix> forms = version_2_forms();
  const std::vector<float> gain = random.reals(300);
  for (std::size_t i = 0; i < forms.size(); ++i) {
    RandomMatrix gate(forms[i], 40, 300, random);
    RandomMatrix up(forms[(i + 1) % forms.size()], 40, 300, random);
    RandomMatrix down(forms[i], 300, 40, random);
    gate.view.span = up.view.span = down.view.span = 32U << i % 3;
    for (const std::size_t rows : {1, 9}) {
      CAPTURE(i, rows);
      const std::vector<float> start = random.reals(rows * 300);
      same_on_all_backends([&](Backend& backend) {
        std::vector<float> state = start;
        std::vector<float> scratch(rows * 380);
        unwrap(backend.ffn(
            {{gain, 1e-5F}, &gate.view, &up.view, &down.view, rows, state.data(), scratch.data()}));
        return state;
      });
    }
  }
}

TEST_CASE("no sum saturates at the extremes") {
  struct Extreme {
    WeightFormat format;
    int byte;
    int level;
  };
  const Extreme extreme =
      GENERATE(Extreme{WeightFormat::int4, 0, -32}, Extreme{WeightFormat::int4, 255, 31},
               Extreme{WeightFormat::int4, 0, -16}, Extreme{WeightFormat::int4, 255, 15},
               Extreme{WeightFormat::int4, 0, -17}, Extreme{WeightFormat::int4, 255, 16},
               Extreme{WeightFormat::int5, 0, -16}, Extreme{WeightFormat::int5, 255, 15},
               Extreme{WeightFormat::int6, 0, -32}, Extreme{WeightFormat::int6, 255, 31},
               Extreme{WeightFormat::int8, 128, -128}, Extreme{WeightFormat::int8, 127, 127});
  Random random(2);
  RandomMatrix matrix(extreme.format, 16, 1024, random);
  matrix.view.span = GENERATE(32, 1024);
  matrix.view.levels.fill(0);
  matrix.view.levels[extreme.byte % 16] = static_cast<std::int8_t>(extreme.level);
  std::memset(matrix.bytes.data(), extreme.byte, matrix.layout.group_scales_at);
  for (const int scale : {-128, 127}) {
    std::memset(matrix.bytes.data() + matrix.layout.group_scales_at, scale, 512);
    for (const int input : {-127, 127}) {
      for (const std::size_t rows : {1, 9}) {
        CAPTURE(extreme.format, extreme.level, scale, input, rows);
        const std::vector<float> in(rows * 1024, static_cast<float>(input));
        const auto out =
            same_on_all_backends([&](Backend& b) { return multiply(b, matrix.view, in); });
        const double expected = 1024.0 * extreme.level * scale * input * matrix.view.row_scales[15];
        REQUIRE(std::abs(out.back() - expected) <= 2e-6 * std::abs(expected));
      }
    }
  }
}

TEST_CASE("zero, subnormal and huge inputs give the same bits") {
  Random random(3);
  const RandomMatrix matrix(WeightFormat::int4, 20, 70, random);
  for (const float size : {0.0F, 1e-42F, 1e-30F, 1e28F}) {
    const std::vector<float> in = random.reals(140, size);
    const auto out = same_on_all_backends([&](Backend& b) { return multiply(b, matrix.view, in); });
    CHECK(std::all_of(out.begin(), out.end(), [](float x) { return std::isfinite(x); }));
  }
}

TEST_CASE("the reference conditions its input and shares a scale over a long span") {
  Random random(4);
  RandomMatrix matrix(WeightFormat::int4, 16, 96, random);
  const std::vector<float> in = random.reals(96);
  const std::vector<float> factors = random.reals(96);
  std::vector<float> turned(96);
  for (std::size_t i = 0; i < 96; ++i) {
    for (std::size_t j = i / 32 * 32; j < i / 32 * 32 + 32; ++j) {
      turned[i] += (std::popcount(i & j & 31) % 2 == 0 ? 1.0F : -1.0F) * in[j] * factors[j];
    }
  }
  const Matrix plain = matrix.view;
  matrix.view.column_factors = factors.data();
  matrix.view.span = 64;
  const auto [low, high] = std::minmax_element(turned.begin(), turned.end());
  // Decoding undoes the conditioning, as a tied embedding needs.
  std::vector<float> stored(96);
  std::vector<float> decoded(96);
  codec::decode_row(plain, 3, stored.data());
  codec::decode_row(matrix.view, 3, decoded.data());
  const double product = std::inner_product(turned.begin(), turned.end(), stored.begin(), 0.0);
  REQUIRE(std::abs(std::inner_product(in.begin(), in.end(), decoded.begin(), 0.0) - product) <=
          1e-4 * std::abs(product));
  require_near_product(plain, turned, std::max(-*low, *high),
                       multiply(*unwrap(make_backend({.isa = "reference"})), matrix.view, in));
}

TEST_CASE("norm, rope and gate give the same bits at every length") {
  Random random(5);
  for (const std::size_t size : {1, 15, 16, 24, 100}) {
    CAPTURE(size);
    const std::vector<float> a = random.reals(10 * size, size == 100 ? 200 : 4);
    const std::vector<float> b = random.reals(10 * size);
    for (const float* bias : {&b[size], static_cast<const float*>(nullptr)}) {
      same_on_all_backends([&](Backend& backend) {
        std::vector<float> out(a.size());
        unwrap(backend.norm({{{b.data(), size}, 1e-5F, bias}, 10, a.data(), out.data()}));
        return out;
      });
    }
    same_on_all_backends([&](Backend& backend) {
      std::vector<float> out = a;
      unwrap(backend.rope({2, 2, 2 * size + size / 2, size, b.data(), out.data()}));
      return out;
    });
    same_on_all_backends([&](Backend& backend) {
      std::vector<float> out = a;
      unwrap(backend.gate({out.size(), out.data(), b.data()}));
      return out;
    });
    const auto gelu = same_on_all_backends([&](Backend& backend) {
      std::vector<float> out = a;
      unwrap(backend.gate({out.size(), out.data(), nullptr, Activation::gelu}));
      return out;
    });
    double worst = 0;
    for (std::size_t i = 0; i < a.size(); ++i) {
      const double x = a[i];
      const double inner = std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x);
      worst = std::max(worst, std::abs(gelu[i] - x / 2 * (1 + std::tanh(inner))));
    }
    CHECK(worst < 1e-6);
  }
}

TEST_CASE("the fused feed-forward equals its primitives") {
  Random random(6);
  const int variant = GENERATE(0, 1, 2);  // Plain; gate and up read different inputs; the same.
  const WeightFormat up_format = GENERATE(WeightFormat::int4, WeightFormat::int6);
  for (const std::size_t rows : {1, 2, 3, 11, 131}) {
    const std::size_t hidden = 1 + random.below(90);
    const std::size_t channels = 1 + random.below(200) + (rows == 2 || rows == 3 ? 1100 : 0) +
                                 (rows > 128 && variant == 0 ? 300 : 0);
    RandomMatrix gate(WeightFormat::int4, channels, hidden, random);
    RandomMatrix up(up_format, channels, hidden, random);
    RandomMatrix down(WeightFormat::int8, hidden, channels, random);
    const std::vector<float> factors = random.reals(hidden + channels);
    if (variant > 0) {
      up.view.column_factors = factors.data();
      down.view.column_factors = &factors[hidden];
      down.view.span = 64;
    }
    if (variant > 1) gate.view.column_factors = factors.data();
    const std::vector<float> gain = random.reals(hidden);
    const std::vector<float> start = random.reals(rows * hidden);
    const auto out = same_on_all_backends([&](Backend& backend) {
      std::vector<float> state = start;
      std::vector<float> scratch(rows * (hidden + 2 * channels));
      unwrap(backend.ffn(
          {{gain, 1e-5F}, &gate.view, &up.view, &down.view, rows, state.data(), scratch.data()}));
      return state;
    });
    CHECK_FALSE(same_bits(out, start));
  }
}

TEST_CASE("a wrong backend option names the choices") {
  require_error(make_backend({.isa = "mmx"}), ErrorCode::unsupported, "portable, reference");
  require_error(make_backend({.threads = 100000}), ErrorCode::invalid_argument, "1 to 1024");
}
