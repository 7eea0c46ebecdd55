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

TEST_CASE("a matrix of version 2 gives back the terms that were written") {
  Random random(3);
  using codec::Term;
  for (const Matrix& form : version_2_forms()) {
    CAPTURE(form.format, form.scaling, form.superblocks, form.group_offsets);
    const RandomMatrix source(form, 32, 512, random);
    const Matrix& matrix = source.view;
    const Buffer copy(source.layout.bytes);
    const codec::TileWriter writer(matrix, copy.data());
    for (std::size_t i = 0; i < std::size_t{32} * 16; ++i) {
      const std::size_t row = i / 16;
      const std::size_t group = i % 16;
      codec::GroupValues codes = codec::read_codebook_values(matrix, row, group);
      for (std::int8_t& code : codes) {
        if (!codec::has_codebook(form.format)) break;
        code = static_cast<std::int8_t>(std::ranges::find(form.levels, code) - form.levels.begin());
      }
      codec::write_codes(matrix, copy.data(), row, group, codes);
      writer.write_row_scale(row, matrix.row_scales[row]);
      for (const Term term : {Term::scale, Term::offset}) {
        if (term == Term::offset && !form.group_offsets) break;
        for (std::size_t half = 0; half < 2; ++half) {
          const int scale = codec::read_group_scale(matrix, row, group, half, term);
          writer.write_group_scale(row, group, static_cast<float>(scale), half, term);
        }
        if (!form.superblocks) continue;
        writer.write_superblock(row, group / 8,
                                codec::read_superblock_scale(matrix, row, group, term), term);
      }
    }
    CHECK(std::ranges::equal(copy.bytes(), source.bytes.bytes()));
  }
}

TEST_CASE("settings that the kernels could not follow exactly are named") {
  const auto check_problem = [](const Matrix& matrix, std::string_view words) {
    const std::string problem(codec::format_problem(matrix));
    CAPTURE(problem);
    CHECK(problem.find(words) != std::string::npos);
  };
  using enum WeightFormat;
  using enum GroupScales;
  check_problem({.format = int3, .levels = {16}}, "-16 to 15");
  check_problem({.format = int6, .scaling = nibbles}, "-16 to 15");
  check_problem({.format = int5, .scaling = nibbles, .scale_levels = {-8}}, "signed byte");
  check_problem({.format = int4, .scaling = half_groups}, "3 or 6 bits");
  check_problem({.format = int4, .span = 96, .superblocks = true}, "divides 256");
  check_problem({.format = int4, .scaling = nibbles, .superblocks = true, .group_offsets = true},
                "a byte");
}

TEST_CASE("scales and offsets lie where the format's page says") {
  using codec::Term;
  Matrix matrix{.format = WeightFormat::int6,
                .rows = 32,
                .columns = 288,
                .scaling = GroupScales::half_groups,
                .superblocks = true,
                .group_offsets = true};
  // Row 25 is row 9 of the second tile. A row has 9 groups and 2 superblocks.
  CHECK(codec::group_scale_index(matrix, 25, 8, 1, Term::offset) == 17 * 64 + 48 + 9);
  CHECK(codec::superblock_scale_index(matrix, 25, 8, Term::offset) == 3 * 32 + 16 + 9);
  CHECK(codec::tile_bytes(matrix) == 18 * 384 + 18 * 64 + 4 * 64 + 128);
  matrix = {
      .format = WeightFormat::int3, .rows = 32, .columns = 288, .scaling = GroupScales::nibbles};
  CHECK((codec::group_scale_index(matrix, 25, 8) == 17 * 8 + 1 &&
         codec::scale_nibble_shift(25) == 4));
  CHECK(codec::tile_bytes(matrix) == 18 * 192 + 192 + 128);
}

TEST_CASE("codes lie where the format's page says") {
  const auto bytes_of = [](WeightFormat format, std::int8_t background, std::int8_t value,
                           std::size_t column = 6) {
    std::vector<std::byte> codes(512);
    codec::GroupValues values;
    values.fill(background);
    // Column 6 is the third of quad 1, and row 9 is the second of the upper half.
    values[column] = value;
    codec::write_codes({.format = format, .rows = 16, .columns = 32}, codes.data(), 9, 0, values);
    std::string text;
    for (std::size_t i = 0; i < codes.size(); ++i) {
      if (codes[i] != std::byte{}) text += format_text("{}={:02x} ", i, static_cast<int>(codes[i]));
    }
    return text;
  };
  CHECK(bytes_of(WeightFormat::int3, 0, 5) == "38=50 ");
  CHECK(bytes_of(WeightFormat::int3, 0, 6, 30) == "134=80 166=80 ");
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
