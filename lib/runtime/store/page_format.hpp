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

using kv::PageId;

constexpr std::size_t page_header_bytes = 192;

std::string page_name(const PageId& id);

/// Makes a page's value without its checksum, which the writer's thread adds to spare the compute
/// thread.
std::vector<std::byte> wrap_page(const PageId& id, std::span<const std::byte> page);
/// Requires at least a header.
void add_page_checksum(std::span<std::byte> value) noexcept;

/// The page inside `value`, provided that the value is intact, has this size, and is the one that
/// `id` names.
std::optional<std::span<const std::byte>> unwrap_page(std::span<const std::byte> value,
                                                      const PageId& id,
                                                      std::size_t page_bytes) noexcept;

}  // namespace drywood::store
