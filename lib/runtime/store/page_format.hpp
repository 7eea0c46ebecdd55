// A KV page as a value in a store. docs/formats.md has the layout.
#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "kv/prefix_index.hpp"

namespace drywood::store {

/// All that decides the bytes of a full page.
struct PageId {
  Hash128 root;    ///< Of the tenant's key chain.
  Hash128 parent;  ///< As the prefix index has it.
  std::array<Token, kv::page_tokens> tokens;
};

constexpr std::size_t page_header_bytes = 192;

/// `tokens` fill a page.
PageId make_page_id(const Hash128& root, const Hash128& parent,
                    std::span<const Token> tokens) noexcept;

std::string page_name(const PageId& id);

/// The value for a page, but for its checksum, which need not take the compute thread's time.
std::vector<std::byte> wrap_page(const PageId& id, std::span<const std::byte> page);
/// Requires at least a header.
void add_page_checksum(std::span<std::byte> value) noexcept;

/// The page inside `value`, if that is whole, of this size, and the one that `id` names.
std::optional<std::span<const std::byte>> unwrap_page(std::span<const std::byte> value,
                                                      const PageId& id,
                                                      std::size_t page_bytes) noexcept;

}  // namespace drywood::store
