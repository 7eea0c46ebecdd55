// The operations of a mixture of experts, and the activations.
#include <cmath>
#include <deque>
#include <numbers>

#include "backend/each_backend.hpp"
#include "support/random_matrix.hpp"

using namespace drywood;
using namespace drywood::test;

TEST_CASE("experts give the same bits in one pass as one by one") {
  const std::size_t rows = GENERATE(1, 3, 21);
  const std::size_t span = GENERATE(32, 64, 512);
  constexpr std::size_t hidden = 88;
  constexpr std::size_t width = 72;
  Random random(rows + span);
  const std::vector<float> factors = random.reals(hidden);
  std::deque<RandomMatrix> matrices;
  const auto matrix = [&](std::size_t outputs, std::size_t inputs) {
    const WeightFormat format = matrices.size() % 4 == 0 ? WeightFormat::int6 : WeightFormat::int4;
    Matrix& view = matrices.emplace_back(format, outputs, inputs, random).view;
    view.span = span;
    view.column_factors = span == 64 ? factors.data() : nullptr;
    view.bias = span == 32 ? factors.data() : nullptr;
    return &view;
  };
  std::vector<ExpertRows::Row> choices;
  choices.reserve(3 * rows);
  std::vector<ExpertRows> experts;
  for (const std::uint32_t every : {1, 2, 11}) {
    const std::size_t first = choices.size();
    for (std::uint32_t r = 0; r < rows; r += every) choices.push_back({r, random.reals(1)[0]});
    experts.push_back({matrix(width, hidden), matrix(width, hidden), matrix(hidden, width),
                       std::span(choices).subspan(first)});
  }
  const std::vector<float> in = random.reals(rows * hidden);
  const std::vector<float> found = same_on_all_backends([&](Backend& backend) {
    std::vector<float> out(in.size(), NAN);
    std::vector<float> scratch(2 * rows * (hidden + width));
    unwrap(
        backend.experts({experts, Activation::silu, rows, in.data(), out.data(), scratch.data()}));
    return out;
  });
  CHECK(std::ranges::all_of(found, [](float x) { return std::isfinite(x) && x != 0; }));
}

TEST_CASE("a dense product gives the same bits at any size") {
  Random random(1);
  for (const std::size_t inputs : {1, 16, 75}) {
    constexpr std::size_t rows = 18;
    const std::size_t outputs = inputs / 4 + 1;
    const std::vector<float> weights = random.reals(outputs * inputs);
    const std::vector<float> in = random.reals(rows * inputs);
    const std::vector<float> found = same_on_all_backends([&](Backend& backend) {
      std::vector<float> out(rows * outputs);
      unwrap(backend.dense({weights, inputs, weights.data(), rows, in.data(), out.data()}));
      return out;
    });
    double last = weights[outputs - 1];
    for (std::size_t i = 1; i <= inputs; ++i)
      last += weights[weights.size() - i] * in[in.size() - i];
    CHECK(std::abs(found.back() - last) < 1e-5);
  }
}

TEST_CASE("each activation follows its formula") {
  std::vector<float> x = Random(2).reals(1001, 12);
  x.back() = -200;
  const std::vector<float> up = Random(3).reals(x.size(), 9);
  const auto sigmoid = [](double z) { return 1 / (1 + std::exp(-z)); };
  const auto check = [&](Activation activation, const auto& formula) {
    const std::vector<float> found = same_on_all_backends([&](Backend& backend) {
      std::vector<float> out = x;
      unwrap(backend.gate({out.size(), out.data(), up.data(), activation}));
      return out;
    });
    double worst = 0;
    for (std::size_t i = 0; i < x.size(); ++i) {
      worst = std::max(worst, std::abs(found[i] - formula(x[i], up[i])));
    }
    CHECK(worst < 5e-5);
  };
  check(Activation::identity, [](double g, double u) { return g * u; });
  check(Activation::sigmoid, [&](double g, double u) { return sigmoid(g) * u; });
  check(Activation::gelu_erf,
        [](double g, double u) { return g * std::erfc(-g / std::numbers::sqrt2) / 2 * u; });
  check(Activation::clamped_silu, [&](double g, double u) {
    g = std::min(g, 7.0);
    return g * sigmoid(1.702 * g) * (std::clamp(u, -7.0, 7.0) + 1);
  });
}
