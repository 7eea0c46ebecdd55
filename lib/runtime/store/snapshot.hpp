// A sequence or a chat as bytes. docs/formats.md has the layout.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.hpp"
#include "codec/kv_block.hpp"
#include "kv/page_sequence.hpp"

namespace drywood::store {

enum class SnapshotKind : std::uint32_t { sequence = 1, chat = 2 };

/// As the `identity` of a snapshot that is written, this leaves the pages out. No reader has it, so
/// each computes the tokens again.
constexpr Hash128 no_pages{};

/// The model and the cache that a snapshot is made from, or restored into.
struct SnapshotHome {
  std::string_view fingerprint;  ///< Empty for a float model, which has no snapshots.
  std::size_t vocabulary;
  Hash128 identity;  ///< Stands for all that a page's bytes depend on, apart from tokens.
  std::span<const codec::KvBlock> blocks;  ///< For each group, the format of one head.
  std::size_t page_bytes;
  const kv::PageGroups& groups;
};

/// One that has passed every check. It points into the bytes that it was read from.
struct Snapshot {
  std::vector<Token> tokens;
  std::vector<std::string> texts;
  /// For each group, the first block that has a page. Empty if the pages are of no use here.
  std::vector<std::size_t> first_blocks;
  std::span<const std::byte> pages;

  bool has_pages() const noexcept { return !first_blocks.empty(); }
};

std::vector<std::byte> write_snapshot(SnapshotKind kind, const SnapshotHome& home,
                                      const kv::PageSequence& sequence,
                                      std::span<const std::string> texts);

/// Refuses one that is damaged, of another kind or of another model. `name` is for messages.
Snapshot read_snapshot(SnapshotKind kind, const SnapshotHome& home,
                       std::span<const std::byte> bytes, std::string_view name);

/// Replaces the last 16 bytes with the checksum of those before them.
void add_snapshot_checksum(std::span<std::byte> bytes) noexcept;

void write_snapshot_file(const std::filesystem::path& path, std::span<const std::byte> bytes);
SharedBytes load_snapshot_file(const std::filesystem::path& path);

}  // namespace drywood::store
