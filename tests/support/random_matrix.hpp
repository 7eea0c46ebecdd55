// Quantized matrices made of random bytes, for tests and benchmarks.
#pragma once

#include <cstring>

#include "base/memory.hpp"
#include "codec/weights.hpp"
#include "quantize/rounding.hpp"
#include "support/random.hpp"

namespace drywood::test {

/// Every bit pattern of codes and group scales occurs. The bytes end at a guard page.
struct RandomMatrix {
  RandomMatrix(WeightFormat format, std::size_t rows, std::size_t columns, Random& random)
      : RandomMatrix({.format = format, .levels = default_codebook}, rows, columns, random) {
    if (random.below(2) == 1) {  // Levels within ±16 take other kernels.
      for (std::int8_t& level : view.levels) level = static_cast<std::int8_t>(level / 2);
    }
  }

  /// `form` gives all but the shape and the data.
  RandomMatrix(const Matrix& form, std::size_t rows, std::size_t columns, Random& random)
      : view(shaped(form, rows, columns)), layout(view), bytes(layout.bytes) {
    for (std::size_t i = 0; i < layout.row_scales_at / 2; ++i) {
      // Superblock scales stay finite, and below 2 in magnitude.
      const unsigned mask = i < layout.superblock_scales_at / 2 ? 0xFFFFU : 0xBFFFU;
      bytes.as<std::uint16_t>()[i] = static_cast<std::uint16_t>(random.below(1U << 16) & mask);
    }
    const std::vector<float> scales = random.reals(layout.tiles * codec::lanes, 1e-4F);
    std::memcpy(bytes.data() + layout.row_scales_at, scales.data(), scales.size() * sizeof(float));
    codec::attach_tiles(view, bytes.data());
  }

  static Matrix shaped(Matrix form, std::size_t rows, std::size_t columns) {
    form.rows = rows;
    form.columns = columns;
    return form;
  }

  Matrix view;
  codec::TileLayout layout;
  Buffer bytes;
};

/// Every valid combination of a width and scales that needs format version 2. With nibble scales,
/// products reach -128 and 120.
inline std::vector<Matrix> version_2_forms() {
  std::vector<Matrix> forms;
  for (const int bits : {3, 4, 5, 6, 8}) {
    for (const auto scaling :
         {GroupScales::bytes, GroupScales::nibbles, GroupScales::half_groups}) {
      for (const int terms : {0, 1, 2}) {
        const Matrix form{.format = codec::quantized_format(bits),
                          .levels = {-16, 15, -9, 0, 3, 7, -2, 11, 1, -1, 5, -5, 13, -13, 9, -7},
                          .scaling = scaling,
                          .scale_levels = {8, -7, 6, -5, 4, -3, 2, -1, 0, 1, -2, 3, -4, 5, -6, 7},
                          .superblocks = terms > 0,
                          .group_offsets = terms > 1};
        if (codec::needs_version_2(form) && codec::format_problem(form) == nullptr)
          forms.push_back(form);
      }
    }
  }
  forms.push_back({.format = WeightFormat::int4, .levels = default_codebook, .superblocks = true});
  return forms;
}

}  // namespace drywood::test
