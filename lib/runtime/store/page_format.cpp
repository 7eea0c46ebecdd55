#include "store/page_format.hpp"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "base/error.hpp"

namespace drywood::store {
namespace {

constexpr std::uint32_t page_version = 1;

// Follows the checksum.
struct PageHeader {
  PageHeader(const PageId& page, std::size_t size) noexcept : page_bytes(size), id(page) {}

  std::array<char, 4> magic{'D', 'W', 'P', 'G'};
  std::uint32_t version = page_version;
  std::uint64_t page_bytes;
  PageId id;
};

static_assert(std::endian::native == std::endian::little);
static_assert(std::has_unique_object_representations_v<PageHeader>);
static_assert(sizeof(Hash128) + sizeof(PageHeader) == page_header_bytes);

}  // namespace

// The name starts with a hash of the root, so that no choice of tokens can give another tenant's
// name. That hash covers the version, so that releases with different formats do not overwrite each
// other's values.
std::string page_name(const PageId& id) {
  return to_hex(kv::salted_key(id.root, format_text("page {}", page_version))) +
         to_hex(kv::page_key(id.parent, id.tokens));
}

std::vector<std::byte> wrap_page(const PageId& id, std::span<const std::byte> page) {
  const PageHeader header(id, page.size());
  std::vector<std::byte> value;
  value.reserve(page_header_bytes + page.size());
  value.resize(page_header_bytes);
  std::memcpy(value.data() + sizeof(Hash128), &header, sizeof header);
  value.insert(value.end(), page.begin(), page.end());
  return value;
}

void add_page_checksum(std::span<std::byte> value) noexcept {
  const Hash128 checksum = hash128(value.subspan(sizeof checksum));
  std::memcpy(value.data(), &checksum, sizeof checksum);
}

std::optional<std::span<const std::byte>> unwrap_page(std::span<const std::byte> value,
                                                      const PageId& id,
                                                      std::size_t page_bytes) noexcept {
  if (value.size() != page_header_bytes + page_bytes) return std::nullopt;
  const PageHeader header(id, page_bytes);
  const auto covered = value.subspan(sizeof(Hash128));
  if (std::memcmp(covered.data(), &header, sizeof header) != 0) return std::nullopt;
  const Hash128 checksum = hash128(covered);
  if (std::memcmp(value.data(), &checksum, sizeof checksum) != 0) return std::nullopt;
  return value.subspan(page_header_bytes);
}

}  // namespace drywood::store
