// XXH3 hashes. They find damage and accidents; they are no defence against a forger.
#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

namespace drywood {

struct Hash128 {
  std::uint64_t low = 0;
  std::uint64_t high = 0;
  // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 takes the implied 0 for a pointer.
  friend auto operator<=>(const Hash128&, const Hash128&) = default;
};

std::uint64_t hash64(std::span<const std::byte> bytes) noexcept;
Hash128 hash128(std::span<const std::byte> bytes) noexcept;

/// 32 lower-case digits, the high half first.
std::string to_hex(const Hash128& hash);

}  // namespace drywood
