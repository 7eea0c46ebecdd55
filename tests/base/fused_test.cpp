#include "base/fused.hpp"

#include <random>

#include "support/test.hpp"

namespace drywood::test {
namespace {

TEST_CASE("a multiply-add in doubles rounds once") {
  // Each sum lies just beside the midpoint of two floats, and as a double would land on it.
  CHECK(exact::fma_in_doubles(0x1.001p0F, 0x1.001p0F, 0x1p-80F) == 0x1.002002p0F);
  CHECK(exact::fma_in_doubles(0x1.001p0F, 0x1.003p0F, -0x1p-80F) == 0x1.004002p0F);

  std::mt19937 random(1);
  const auto any = [&] { return std::bit_cast<float>(static_cast<std::uint32_t>(random())); };
  int wrong = 0;
  for (int i = 0; i < 200'000; ++i) {
    const float a = any();
    const float b = any();
    const float c = i % 2 == 0 ? any() : -a * b;
    const float expected = std::fma(a, b, c);
    const float found = exact::fma_in_doubles(a, b, c);
    const bool same = std::bit_cast<std::uint32_t>(found) == std::bit_cast<std::uint32_t>(expected);
    wrong += same || (std::isnan(found) && std::isnan(expected)) ? 0 : 1;
  }
  CHECK(wrong == 0);
}

}  // namespace
}  // namespace drywood::test
