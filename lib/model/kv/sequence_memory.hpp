// What the model remembers of one sequence of tokens: KV pages, and any recurrent states.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "kv/memory_image.hpp"
#include "kv/page_pool.hpp"
#include "kv/recurrent_memory.hpp"

namespace drywood::kv {

/// The outcome of comparing memory with its checksums, from best to worst.
enum class Integrity : std::uint8_t {
  intact,
  evicted,  ///< Nothing is damaged, but a part has left the cache and could not be checked.
  damaged,
};

/// A sequence's memory can be appended to, forked, rolled back, checkpointed and restored. The
/// scheduler, speculation, audits, snapshots and stores use only those operations, and count its
/// size in pages of the pool. Only the forward pass looks inside, through `tables` and `states`.
///
/// Only the constructor, `fork`, `page_ids` and the checkpoint into a snapshot use the heap.
class SequenceMemory {
 public:
  /// Makes an empty sequence with room for `context` tokens.
  SequenceMemory(PagePool& pool, std::size_t context);

  SequenceMemory(SequenceMemory&& other) noexcept;
  SequenceMemory& operator=(SequenceMemory&& other) noexcept;
  ~SequenceMemory();

  const PagePool& pool() const noexcept { return *pool_; }
  std::span<const Token> tokens() const noexcept { return {tokens_.get(), size_}; }
  std::size_t size() const noexcept { return size_; }

  // Costs.

  /// Counts the reserved pages too.
  std::size_t pages_held() const noexcept;
  /// The pages that `reserve(more, step)` would take from the pool.
  std::size_t pages_needed(std::size_t more, std::size_t step) const noexcept;
  /// The most that `pages_held` grows if `more` tokens are appended at most `step` at a time.
  std::size_t growth(std::size_t more, std::size_t step) const noexcept;
  /// What a forward pass reads to compute `count` tokens from `position` on.
  Traffic traffic(std::size_t position, std::size_t count) const noexcept {
    return groups().traffic(position, count);
  }

  // Appending: `reserve`, a forward pass that writes through `tables`, `commit`, perhaps `seal` and
  // `checkpoint`, and then `slide`.

  /// Makes the next `more` positions writable, provided that at most `step` of them are computed at
  /// once. If they span more than a sliding window, its new pages are used as a ring buffer; then
  /// nothing more may be reserved, and they must all be committed together. Committed positions are
  /// not changed. Throws `context_full` or `out_of_memory`, and then changes nothing.
  void reserve(std::size_t more, std::size_t step);
  /// For the forward pass only. The tables keep their address.
  PageTables tables() const noexcept;
  RecurrentMemory& states() noexcept { return states_; }
  const RecurrentMemory& states() const noexcept { return states_; }
  /// Appends tokens whose positions were reserved and have been written.
  void commit(std::span<const Token> tokens) noexcept;
  /// Releases the pages that left their sliding window more than `undo_tokens` tokens ago.
  void slide() noexcept;

  // Forking and rolling back.

  /// Makes a copy of the committed tokens, which shares their memory until either side writes.
  SequenceMemory fork() const;
  /// Keeps the first `size` tokens, releases any reservation, and returns the new size. That is 0
  /// if the sequence could not continue from `size`, because it is before `earliest`.
  std::size_t roll_back(std::size_t size) noexcept;
  /// The same after a fault from `size` on. A recurrent state may have been moved up since, by the
  /// same faulty arithmetic, so such a sequence keeps nothing.
  void discard_from(std::size_t size) noexcept { roll_back(states_.in_use() ? 0 : size); }
  /// The first position from which tokens can be computed again with the memory that is held.
  std::size_t earliest() const noexcept;

  // Checkpoints in the prefix cache. `root` starts the chain of keys, and must be the same in all
  // calls on one sequence. Nothing may be reserved during these calls.

  /// Checkpoints at a boundary are shared without copying, and can be sent to a store. These return
  /// the last boundary at or before `position`, and the first one after it.
  static std::size_t last_boundary(std::size_t position) noexcept {
    return position - position % page_tokens;
  }
  static std::size_t next_boundary(std::size_t position) noexcept {
    return last_boundary(position) + page_tokens;
  }
  /// The most tokens between two boundaries.
  static constexpr std::size_t boundary_interval = page_tokens;

  /// With recurrent layers, a sequence can continue only from a boundary whose state was saved, and
  /// states are too large to save at all of them. This asks for the last boundary at or before
  /// `position`, if the next `more` tokens reach it. Call it after `reserve`.
  void plan_checkpoint(std::size_t position, std::size_t more) noexcept;
  /// The tokens between two saved states, if those are to take as much memory as the KV pages.
  std::size_t checkpoint_interval() const noexcept;
  /// How far the last `restore` would have got, had every boundary had a state.
  std::size_t cached_without_state() const noexcept { return cached_without_state_; }

  /// Seals the memory up to the last boundary and enters it in the prefix cache. A page that is
  /// cached already replaces the sequence's own, so that only one copy is kept.
  void checkpoint(const Hash128& root) noexcept;
  /// Also enters the tokens after the last boundary, or else the newest recurrent state that is at
  /// a boundary. Those pages must then be copied to grow.
  void checkpoint_all(const Hash128& root) noexcept;
  /// The same for a sequence that goes on: it makes that copy now, or does nothing without room.
  void checkpoint_all_and_copy(const Hash128& root) noexcept;
  /// Advances along `wanted`, which starts with `tokens()`, to the furthest position from which the
  /// cache lets the sequence continue, and returns the new size. It calls `checkpoint` first.
  std::size_t restore(const Hash128& root, std::span<const Token> wanted) noexcept;

  // These three require that `checkpoint` has been called since the last boundary was passed.

  /// The key that the next checkpoint will have if the sequence continues as `wanted`, which must
  /// reach the next boundary.
  Hash128 next_key(const Hash128& root, std::span<const Token> wanted) const noexcept;
  /// The first position where `wanted` passes from tokens that are not cached to tokens that are,
  /// or `SIZE_MAX`.
  std::size_t end_of_gap(const Hash128& root, std::span<const Token> wanted) const noexcept;
  /// Identifies, for a store, the pages between two boundaries.
  std::vector<PageId> page_ids(const Hash128& root, std::size_t first, std::size_t end) const;

  // Checkpoints in snapshots.

  /// Appends the memory's image to `out`.
  void checkpoint(std::vector<std::byte>& out, const ImageFormat& format) const;
  /// Fills an empty sequence with `tokens` and a copy of their image. Fails as `reserve` does.
  void restore(std::span<const Token> tokens, const MemoryImage& image);

  // Checksums.

  /// Records checksums for the full pages, from the one that holds `position` on.
  void seal(std::size_t position) noexcept;
  /// Whether all the sealed memory that the sequence holds still matches its checksums.
  bool intact() const noexcept;
  /// The same for what the next `reserve` will unseal, and for what the next `slide` will release.
  /// After those calls, damage to these parts can no longer be detected.
  bool tail_intact() const noexcept;
  bool expired_intact() const noexcept;
  /// Checks the memory before `end` that the tokens from `first` on read. Pages that have left a
  /// window are looked up in the prefix cache, so this requires a `checkpoint`.
  Integrity check_sources(const Hash128& root, std::size_t first, std::size_t end) const noexcept;
  /// Checks only the part of that memory which no token from `end` on reads.
  Integrity check_past_sources(const Hash128& root, std::size_t first,
                               std::size_t end) const noexcept;

 private:
  friend class MissingPages;

  // One group's pages, for the blocks from `first` to `blocks_`.
  struct Table {
    std::byte** pages = nullptr;  // In `addresses_`.
    std::size_t first = 0;
    // How many of the last entries reuse earlier ones, as a ring buffer.
    std::size_t repeats = 0;
    std::byte* source = nullptr;  // A temporary of `restore_tail`.
  };

  // The tokens that fall in the block, which may not fill it.
  static std::span<const Token> block_of(std::span<const Token> tokens, std::size_t block) noexcept;
  const PageGroups& groups() const noexcept { return pool_->groups(); }
  Hash128 parent_key(const Hash128& root, std::size_t block, std::size_t group) const noexcept;
  std::size_t first_kept_block(std::size_t group) const noexcept;
  Integrity check_blocks(const Hash128& root, std::size_t group, std::size_t position,
                         std::size_t end_block) const noexcept;
  void check_context(std::size_t more) const;
  void check_available(std::size_t needed) const;
  std::size_t filled_blocks() const noexcept;
  bool must_copy_tail(const Table& table, std::size_t more) const noexcept;
  std::size_t new_pages(std::size_t group, std::size_t more, std::size_t step) const noexcept;
  std::byte* copy_of(const std::byte* page) noexcept;
  void release_before(Table& table, std::size_t block) noexcept;
  void release_from(std::size_t block) noexcept;

  std::size_t find_blocks(const Hash128& root, std::span<const Token> wanted) noexcept;
  void restore_blocks(const Hash128& root, std::span<const Token> wanted) noexcept;
  void restore_tail(const Hash128& root, std::span<const Token> part) noexcept;
  void cache_block(const Hash128& root, std::span<const Token> content) noexcept;

  PagePool* pool_;
  std::size_t context_;
  std::unique_ptr<Token[]> tokens_;
  // The keys of the cached blocks. `find_blocks` also writes those that follow.
  std::unique_ptr<Hash128[]> keys_;
  std::unique_ptr<std::byte*[]> addresses_;
  std::vector<Table> tables_;
  RecurrentMemory states_;
  std::size_t cached_without_state_ = 0;
  std::size_t size_ = 0;
  std::size_t blocks_ = 0;         // The length of each table, reserved entries included.
  std::size_t cached_blocks_ = 0;  // How many leading blocks are full and in the prefix index.
};

}  // namespace drywood::kv
