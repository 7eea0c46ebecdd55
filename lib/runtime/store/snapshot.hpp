// A sequence or a chat as bytes. docs/formats.md has the layout.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.hpp"
#include "kv/sequence_memory.hpp"

namespace drywood::store {

enum class SnapshotKind : std::uint32_t { sequence = 1, chat = 2, history = 3 };

/// Writing a snapshot with this `identity` leaves the pages out. No cache has this identity, so
/// every reader computes the tokens again.
constexpr Hash128 no_pages{};

/// The model and the cache that a snapshot is made from, or restored into.
struct SnapshotTarget {
  std::string_view fingerprint;  ///< Empty for a float model, which has no snapshots.
  std::size_t vocabulary;
  Hash128 identity;  ///< A hash of all that a page's bytes depend on, except tokens.
  kv::ImageFormat format;
};

/// A snapshot that has passed every check. It points into the bytes that it was read from.
struct Snapshot {
  std::vector<Token> tokens;
  std::vector<std::string> texts;
  std::optional<kv::MemoryImage> memory;  ///< Missing if the tokens must be computed again.
};

std::vector<std::byte> write_snapshot(SnapshotKind kind, const SnapshotTarget& target,
                                      const kv::SequenceMemory& sequence,
                                      std::span<const std::string> texts);

/// A snapshot of texts alone, which belongs to no model.
std::vector<std::byte> write_history(std::span<const std::string> texts);

/// Throws if the snapshot is damaged, of another kind or of another model. A history counts as a
/// chat of any model. `name` is for messages.
Snapshot read_snapshot(SnapshotKind kind, const SnapshotTarget& target,
                       std::span<const std::byte> bytes, std::string_view name);

/// Replaces the last 16 bytes with the checksum of those before them.
void add_snapshot_checksum(std::span<std::byte> bytes) noexcept;

void write_snapshot_file(const std::filesystem::path& path, std::span<const std::byte> bytes);
SharedBytes load_snapshot_file(const std::filesystem::path& path);

}  // namespace drywood::store
