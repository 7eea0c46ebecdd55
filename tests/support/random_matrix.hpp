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
      : layout(format, rows, columns),
        bytes(layout.bytes),
        view{.format = format, .rows = rows, .columns = columns, .levels = default_codebook} {
    for (std::size_t i = 0; i < layout.row_scales_at / 2; ++i) {
      bytes.as<std::uint16_t>()[i] = static_cast<std::uint16_t>(random.below(1U << 16));
    }
    const std::vector<float> scales = random.reals(layout.tiles * codec::lanes, 1e-4F);
    std::memcpy(bytes.data() + layout.row_scales_at, scales.data(), scales.size() * sizeof(float));
    if (random.below(2) == 1) {  // Levels within ±16 take other kernels.
      for (std::int8_t& level : view.levels) level = static_cast<std::int8_t>(level / 2);
    }
    codec::attach_tiles(view, bytes.data());
  }

  codec::TileLayout layout;
  Buffer bytes;
  Matrix view;
};

}  // namespace drywood::test
