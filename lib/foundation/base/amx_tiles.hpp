// The setting up of AMX's registers, for files that are built for AMX.
#pragma once

#include <immintrin.h>

#include <cstdint>

#include "base/compiler.hpp"

namespace drywood {
namespace {

/// While it lives, each of this thread's eight tile registers has 16 rows of 64 bytes.
class FullAmxTiles {
 public:
  FullAmxTiles() noexcept {
    struct alignas(64) {
      std::uint8_t palette[16];
      std::uint16_t row_bytes[16];
      std::uint8_t rows[16];
    } shapes{{1}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};
    expose(shapes);  // GCC 12's intrinsic tells it of only the first 8 bytes that it reads.
    _tile_loadconfig(&shapes);
  }
  FullAmxTiles(const FullAmxTiles&) = delete;
  FullAmxTiles& operator=(const FullAmxTiles&) = delete;
  /// The system would otherwise save 8 KB at each switch of this thread, which may be the host's.
  ~FullAmxTiles() { _tile_release(); }
};

}  // namespace
}  // namespace drywood
