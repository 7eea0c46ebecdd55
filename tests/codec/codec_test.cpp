#include <algorithm>
#include <cmath>
#include <set>

#include "codec/kv_block.hpp"
#include "codec/scalar.hpp"
#include "support/random_matrix.hpp"
#include "support/test.hpp"

using namespace drywood;
using namespace drywood::test;

TEST_CASE("writing the levels that were read gives the same bytes") {
  Random random(1);
  const auto format =
      GENERATE(WeightFormat::int4, WeightFormat::int5, WeightFormat::int6, WeightFormat::int8);
  const RandomMatrix matrix(format, 32, 96, random);
  std::vector<std::byte> codes(matrix.layout.group_scales_at);
  for (std::size_t i = 0; i < std::size_t{32} * 3; ++i) {
    codec::GroupValues values = codec::read_codebook_values(matrix.view, i / 3, i % 3);
    for (std::int8_t& value : values) {
      if (format != WeightFormat::int4) break;
      const auto* level = std::find(default_codebook.begin(), default_codebook.end(), value);
      value = static_cast<std::int8_t>(level - default_codebook.begin());
    }
    codec::write_codes(matrix.view, codes.data(), i / 3, i % 3, values);
  }
  CHECK(std::equal(codes.begin(), codes.end(), matrix.view.data));
}

TEST_CASE("codes lie where the format's page says") {
  const auto bytes_of = [](WeightFormat format, std::int8_t background, std::int8_t value) {
    std::vector<std::byte> codes(512);
    codec::GroupValues values;
    values.fill(background);
    values[6] = value;  // Quad 1, third column; row 9 is the second of the upper half.
    codec::write_codes({.format = format, .rows = 16, .columns = 32}, codes.data(), 9, 0, values);
    std::string text;
    for (std::size_t i = 0; i < codes.size(); ++i) {
      if (codes[i] != std::byte{}) text += format_text("{}={:02x} ", i, static_cast<int>(codes[i]));
    }
    return text;
  };
  CHECK(bytes_of(WeightFormat::int4, 0, 13) == "38=d0 ");
  CHECK(bytes_of(WeightFormat::int5, -16, 13) == "38=d0 294=02 ");
  CHECK(bytes_of(WeightFormat::int6, -32, 0b111001 - 32) == "6=40 38=80 70=c0 ");
  CHECK(bytes_of(WeightFormat::int8, 0, -2) == "102=fe ");
}

TEST_CASE("a KV block gives each key and value a place of its own") {
  const codec::KvBlock block{GENERATE(KvType::int8, KvType::f16, KvType::f32), 48};
  std::set<std::size_t> keys;
  std::set<std::size_t> values;
  const std::size_t count = codec::block_size * 48;
  for (std::size_t i = 0; i < count; ++i) {
    keys.insert(block.key_index(i / 48, i % 48));
    values.insert(block.value_index(i / 48, i % 48));
  }
  CHECK((keys.size() == count && *keys.rbegin() == count - 1 && keys == values));
  CHECK(block.bytes() % cache_line == 0);
}

TEST_CASE("activations round to nearest even within 127") {
  const std::array<float, 5> values{-254, 1, 3, 5, 253.2F};
  std::array<std::int8_t, 5> rounded{};
  CHECK(codec::quantize_span(values, rounded.data()) == 2.0F);
  CHECK(rounded == std::array<std::int8_t, 5>{-127, 0, 2, 2, 127});
  const std::array<float, 5> subnormal{1e-40F};
  CHECK(codec::quantize_span(subnormal, rounded.data()) == 0.0F);
  CHECK(rounded == std::array<std::int8_t, 5>{});
}

TEST_CASE("the float exp is within 3 units in the last place") {
  Random random(2);
  double worst = 0;
  for (const float x : random.reals(100000, 60)) {
    worst = std::max(worst, std::abs(codec::clamped_exp(x) / std::exp(double{x}) - 1));
  }
  CHECK(worst < 3 * 0x1p-23);
  CHECK(codec::clamped_exp(0) == 1.0F);
  CHECK(codec::clamped_exp(-1e30F) == codec::clamped_exp(-60));
}
