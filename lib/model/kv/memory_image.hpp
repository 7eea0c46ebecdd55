// A sequence's memory as a part of a snapshot. docs/formats.md has the layout.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "codec/kv_block.hpp"
#include "kv/recurrent_memory.hpp"

namespace drywood::kv {

/// The geometry of the pages in an image.
struct ImageFormat {
  std::span<const codec::KvBlock> blocks;  ///< For each group, the format of one head.
  std::size_t page_bytes;
  const PageGroups& groups;
  const StateLayout& states;
};

/// An image that has been validated, for `SequenceMemory::restore`. It points into the bytes that
/// it was parsed from.
struct MemoryImage {
  std::vector<std::size_t> first_blocks;  ///< For each group, the first block that has a page.
  std::span<const std::byte> pages;       ///< Each group's pages in turn.
  std::size_t state_position = 0;         ///< Of the recurrent state, which the log then follows.
  std::span<const std::byte> states;
};

/// Appends the image of a sequence of `tokens` tokens to `out`.
void write_image(std::vector<std::byte>& out, const ImageFormat& format, PageTables tables,
                 std::span<const std::size_t> first_blocks, std::size_t tokens,
                 const RecurrentMemory* states);

/// Appends an image without pages, which makes its reader compute the tokens again.
void write_empty_image(std::vector<std::byte>& out, const ImageFormat& format);

/// Returns nothing if the image is empty or has another format, as one from another release may.
/// Throws `corrupt`, naming the snapshot `name`, if it does not fit a sequence of `tokens` tokens.
std::optional<MemoryImage> parse_image(std::span<const std::byte> bytes, const ImageFormat& format,
                                       std::size_t tokens, std::string_view name);

}  // namespace drywood::kv
