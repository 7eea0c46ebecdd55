// The known-answer test that a built-in backend must pass before it is used.
#include "backend/backends.hpp"

#include <algorithm>
#include <vector>

#include "base/checked.hpp"
#include "base/error.hpp"
#include "base/hash.hpp"
#include "base/memory.hpp"
#include "codec/kv_block.hpp"
#include "codec/weights.hpp"

namespace drywood {
namespace {

/// Each test runs some operations on fixed inputs and returns the hash of their results.
class KnownAnswerTests {
 public:
  explicit KnownAnswerTests(Backend& backend)
      : backend_(backend), numbers_(2 * positions * head_size) {
    // The inputs lie from -2 to 2, and are exact in every rounding mode.
    for (float& x : numbers_) x = static_cast<float>(static_cast<int>(draw()) - 32768) * 0x1p-14F;
  }

  std::uint64_t linear(WeightFormat format) {
    std::vector<std::byte> storage;
    Matrix matrix = random_matrix({.format = format, .columns = 70}, storage);
    std::vector<float> out;
    for (const bool calibrated : {false, true}) {
      for (int i = 0; i < 16; ++i) {
        matrix.levels[i] = static_cast<std::int8_t>(calibrated ? 2 * i - 15 : 4 * i - 31);
      }
      matrix.span = calibrated ? 64 : 32;
      matrix.column_factors = calibrated ? &numbers_[2000] : nullptr;
      multiply(matrix, out);
    }
    return hash_of(out);
  }

  std::uint64_t linear_of_version_2() {
    struct Form {
      WeightFormat format;
      GroupScales scaling;
      bool superblocks = true;
    };
    std::vector<std::byte> storage;
    std::vector<float> out;
    for (const auto [format, scaling, superblocks] :
         {Form{WeightFormat::int3, GroupScales::nibbles},
          Form{WeightFormat::int4, GroupScales::nibbles},
          Form{WeightFormat::int3, GroupScales::half_groups},
          Form{WeightFormat::int6, GroupScales::half_groups},
          Form{WeightFormat::int5, GroupScales::nibbles, false}}) {
      Matrix matrix = random_matrix({.format = format,
                                     .columns = superblocks ? 70U : 290U,
                                     .span = 64,
                                     .scaling = scaling,
                                     .superblocks = superblocks,
                                     .group_offsets = scaling == GroupScales::half_groups},
                                    storage);
      for (int i = 0; i < 16; ++i) {
        matrix.levels[i] = static_cast<std::int8_t>(2 * i - 15);
        matrix.scale_levels[i] = static_cast<std::int8_t>(i - 7);  // Each product fits a byte.
      }
      multiply(matrix, out);
      // A matrix unit has paths of its own for more than 16 rows, and for 256 columns at a time.
      if (superblocks) continue;
      unwrap(backend_.linear({&matrix, 17, numbers_.data(), append(out, 17 * matrix.rows)}));
    }
    return hash_of(out);
  }

  std::uint64_t elementwise() {
    constexpr std::size_t size = 40;
    const float* other = &numbers_[1000];
    std::vector<float> out;
    for (const float* bias : {static_cast<const float*>(nullptr), other}) {
      unwrap(backend_.norm({{{other, size}, 1e-5F, bias}, 1, numbers_.data(), append(out, size)}));
    }
    unwrap(backend_.rope({1, 1, size, size / 2, other, append(out, size)}));
    for (const Activation activation : {Activation::silu, Activation::gelu}) {
      unwrap(backend_.gate({size, append(out, size), other, activation}));
    }
    return hash_of(out);
  }

  std::uint64_t recurrent_layers() {
    constexpr std::size_t size = codec::lanes;
    const float* other = &numbers_[1000];
    std::vector<float> out;
    unwrap(backend_.dense({{other, 100}, 20, other, 2, numbers_.data(), append(out, 10)}));
    const std::array<const float*, 2> taps{numbers_.data(), other};
    unwrap(backend_.convolve(
        {1, 2, taps.data(), size, other, other, 0, size, Activation::sigmoid, append(out, size)}));
    const StateRun run{.rows = 3};
    for (const bool delta_rule : {false, true}) {
      unwrap(backend_.recur({delta_rule,
                             1,
                             size,
                             1,
                             size,
                             false,
                             {},
                             {&run, 1},
                             other,
                             numbers_.data(),
                             size,
                             other,
                             other,
                             other,
                             other,
                             append(out, run.rows * size)}));
    }
    return hash_of(out);
  }

  /// The hash covers the pages too, because a store may hand them to another machine.
  std::uint64_t attention(KvType type) {
    constexpr std::size_t heads = 3;
    const std::size_t page_bytes = codec::KvBlock{type, head_size}.bytes();
    std::vector<std::byte*> pages(ceil_div(positions, codec::block_size));
    const Buffer memory(pages.size() * page_bytes);
    for (std::size_t i = 0; i < pages.size(); ++i) pages[i] = memory.data() + i * page_bytes;
    std::vector<KvRow> rows(positions);
    for (std::size_t p = 0; p < positions; ++p) rows[p] = {pages.data(), p};
    KvLayer cache{type, 1, head_size, codec::block_size, 0, page_bytes, rows};
    unwrap(backend_.kv_write({cache, numbers_.data(), &numbers_[positions * head_size]}));
    cache.rows = cache.rows.last(1);
    std::vector<float> out(heads * head_size);
    unwrap(backend_.attention({cache, heads, 0.25F, &numbers_[8], out.data()}));
    return hash_of(out) ^ hash64(memory.bytes());
  }

 private:
  static constexpr std::size_t head_size = codec::lanes;
  static constexpr std::size_t positions = codec::segment_size + 5;

  std::uint32_t draw() {
    state_ = state_ * 1664525U + 1013904223U;
    return state_ >> 16;
  }

  /// Gives `matrix` rows and data. Its superblock scales are finite.
  Matrix random_matrix(Matrix matrix, std::vector<std::byte>& storage) {
    matrix.rows = 20;
    const codec::TileLayout layout(matrix);
    storage.resize(layout.bytes + cache_line);
    std::byte* bytes =
        storage.data() + -reinterpret_cast<std::uintptr_t>(storage.data()) % cache_line;
    for (std::size_t i = 0; i < layout.row_scales_at; ++i) {
      bytes[i] = static_cast<std::byte>(draw() & (i < layout.superblock_scales_at ? 0xFFU : 0xBFU));
    }
    codec::attach_tiles(matrix, bytes);
    matrix.row_scales = &numbers_[1000];
    return matrix;
  }

  /// The row counts cover the three paths of the matrix product: one row reads two tiles side by
  /// side, three are multiplied straight from the codes by most kernels, and nine go through a
  /// panel or a matrix unit.
  void multiply(const Matrix& matrix, std::vector<float>& out) {
    for (const std::size_t rows : {1, 3, 9}) {
      unwrap(backend_.linear({&matrix, rows, numbers_.data(), append(out, rows * matrix.rows)}));
    }
  }

  /// Adds `count` of the numbers to `out`, and returns the first.
  float* append(std::vector<float>& out, std::size_t count) const {
    out.insert(out.end(), numbers_.data(), numbers_.data() + count);
    return &out[out.size() - count];
  }

  static std::uint64_t hash_of(const std::vector<float>& values) {
    return hash64(std::as_bytes(std::span(values)));
  }

  Backend& backend_;
  std::uint32_t state_ = 1;
  std::vector<float> numbers_;
};

}  // namespace

std::optional<std::string> run_self_test(Backend& backend) {
  static_assert(codec::arithmetic_version == 1, "take new answers from the reference backend");
  struct Answer {
    const char* subject;
    std::uint64_t found;
    std::uint64_t expected;
  };
  KnownAnswerTests tests(backend);
  for (const Answer& answer : {
           Answer{"4-bit products", tests.linear(WeightFormat::int4), 0x11e444cd032c1696U},
           Answer{"5-bit products", tests.linear(WeightFormat::int5), 0xe24b83480b70e128U},
           Answer{"6-bit products", tests.linear(WeightFormat::int6), 0xe5efcf69e3216281U},
           Answer{"8-bit products", tests.linear(WeightFormat::int8), 0x4a5e2a02e4d28812U},
           Answer{"norms, RoPE and gates", tests.elementwise(), 0xaa8e257126eb5205U},
           Answer{"int8 attention", tests.attention(KvType::int8), 0xed131476c40abb9fU},
           Answer{"f16 attention", tests.attention(KvType::f16), 0x30140d80efbdadacU},
           Answer{"products of version 2", tests.linear_of_version_2(), 0x8550911e8e8cd998U},
           Answer{"recurrent layers", tests.recurrent_layers(), 0x7c637d8d4359d9d8U},
       }) {
    if (answer.found != answer.expected) {
      return format_text("{}: expected hash {:016x}, found {:016x}", answer.subject,
                         answer.expected, answer.found);
    }
  }
  return std::nullopt;
}

}  // namespace drywood
