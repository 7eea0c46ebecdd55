#include "base/hash.hpp"

#define XXH_INLINE_ALL  // No library to link, and no symbol that could meet a host's xxHash.
#include <xxhash.h>

#include "base/error.hpp"

namespace drywood {

std::uint64_t hash64(std::span<const std::byte> bytes) noexcept {
  return XXH3_64bits(bytes.data(), bytes.size());
}

Hash128 hash128(std::span<const std::byte> bytes) noexcept {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return {hash.low64, hash.high64};
}

std::string to_hex(const Hash128& hash) {
  return format_text("{:016x}{:016x}", hash.high, hash.low);
}

}  // namespace drywood
