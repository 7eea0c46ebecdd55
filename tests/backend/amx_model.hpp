// A software model of the AMX instructions that the kernels use, in place of their intrinsics. It
// ends the program wherever a CPU would fault, and where the registers are left in use.
#pragma once

#include <immintrin.h>

#include <atomic>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace drywood::test {

class AmxModel {
 public:
  static inline std::atomic<std::size_t> products;  ///< Of all threads.

  static AmxModel& of_thread() {
    thread_local AmxModel model;
    return model;
  }

  ~AmxModel() { require(!configured_, "a thread ends without releasing its tiles"); }

  void configure(const void* bytes) {
    require(!configured_, "the last configuration was not released");
    std::memcpy(&config_, bytes, sizeof config_);
    require(config_.palette == 1 && config_.start_row == 0, "wrong palette or first row");
    for (const std::uint8_t byte : config_.reserved) require(byte == 0, "a reserved byte is set");
    for (int i = 0; i < 16; ++i) {
      require(config_.rows[i] <= (i < count ? 16 : 0) && config_.row_bytes[i] <= 64 &&
                  (config_.rows[i] == 0) == (config_.row_bytes[i] == 0),
              "a tile has an impossible shape");
    }
    std::memset(tiles_, 0, sizeof tiles_);
    configured_ = true;
  }
  void release() { configured_ = false; }

  void zero(int tile) { std::memset(use(tile), 0, sizeof tiles_[0]); }
  void load(int tile, const void* from, std::size_t stride) {
    zero(tile);
    for (int r = 0; r < config_.rows[tile]; ++r) {
      std::memcpy(tiles_[tile][r], static_cast<const char*>(from) + r * stride,
                  config_.row_bytes[tile]);
    }
  }
  void store(int tile, void* to, std::size_t stride) {
    const Row* rows = use(tile);
    for (int r = 0; r < config_.rows[tile]; ++r) {
      std::memcpy(static_cast<char*>(to) + r * stride, rows[r], config_.row_bytes[tile]);
    }
  }

  /// TDPBSSD. Row k of `right` holds columns 4k to 4k + 3 of each output.
  void multiply(int sums, int left, int right) {
    Row* c = use(sums);
    const Row* a = use(left);
    const Row* b = use(right);
    require(sums != left && sums != right && left != right, "a product names a tile twice");
    require(config_.rows[sums] == config_.rows[left] &&
                config_.row_bytes[sums] == config_.row_bytes[right] &&
                config_.row_bytes[left] == 4 * config_.rows[right],
            "the shapes of a product do not match");
    for (int m = 0; m < config_.rows[sums]; ++m) {
      for (int n = 0; n < config_.row_bytes[sums]; n += 4) {
        std::uint32_t sum = 0;
        std::memcpy(&sum, &c[m][n], sizeof sum);
        for (int k = 0; k < config_.row_bytes[left]; ++k) sum += a[m][k] * b[k / 4][n + k % 4];
        std::memcpy(&c[m][n], &sum, sizeof sum);
      }
    }
    ++products;
  }

 private:
  static constexpr int count = 8;
  using Row = std::int8_t[64];

  static void require(bool condition, const char* fault) {
    if (condition) return;
    std::fprintf(stderr, "AMX model: %s\n", fault);
    std::abort();
  }

  Row* use(int tile) {
    require(configured_, "the tiles are not configured");
    require(tile < count && config_.rows[tile] != 0 && config_.row_bytes[tile] % 4 == 0,
            "a tile has no usable shape");
    return tiles_[tile];
  }

  struct {
    std::uint8_t palette;
    std::uint8_t start_row;
    std::uint8_t reserved[14];
    std::uint16_t row_bytes[16];
    std::uint8_t rows[16];
  } config_{};
  bool configured_ = false;
  Row tiles_[count][16]{};
};

}  // namespace drywood::test

// NOLINTBEGIN(bugprone-reserved-identifier)
#undef _tile_dpbssd
#undef _tile_loadd
#undef _tile_stored
#undef _tile_zero
#define _tile_dpbssd ::drywood::test::AmxModel::of_thread().multiply
#define _tile_loadconfig ::drywood::test::AmxModel::of_thread().configure
#define _tile_loadd ::drywood::test::AmxModel::of_thread().load
#define _tile_release ::drywood::test::AmxModel::of_thread().release
#define _tile_stored ::drywood::test::AmxModel::of_thread().store
#define _tile_zero ::drywood::test::AmxModel::of_thread().zero
// NOLINTEND(bugprone-reserved-identifier)
