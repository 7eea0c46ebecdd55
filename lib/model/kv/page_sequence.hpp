// One run of tokens and the pages that hold their keys and values.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "kv/page_pool.hpp"

namespace drywood::kv {

/// A view of a sequence's table of pages for each group.
struct PageTables {
  std::byte* const* first = nullptr;
  std::size_t stride = 0;

  std::byte* const* operator[](std::size_t group) const noexcept { return first + group * stride; }
};

/// To append: `reserve`, write to `pages()`, `commit`, perhaps `seal` and `publish`, then `slide`.
/// Only the constructor and `fork` use the heap.
class PageSequence {
 public:
  /// Empty, with room for `context` tokens.
  PageSequence(PagePool& pool, std::size_t context);

  PageSequence(PageSequence&& other) noexcept;
  PageSequence& operator=(PageSequence&& other) noexcept;
  ~PageSequence();

  const PageGroups& groups() const noexcept { return pool_->groups(); }
  std::span<const Token> tokens() const noexcept { return {tokens_.get(), size_}; }
  std::size_t size() const noexcept { return size_; }

  /// Position `p` is in `pages(group)[p / page_tokens]`, which is null if that page was given back.
  /// The table stays where it is.
  std::byte* const* pages(std::size_t group) const noexcept { return tables_[group].pages; }
  PageTables tables() const noexcept;
  /// The group's first block that has a page.
  std::size_t first_held(std::size_t group) const noexcept { return tables_[group].first; }

  /// The first position whose token could be computed again from the pages that are held.
  std::size_t earliest() const noexcept;

  /// In all groups, the reserved ones included.
  std::size_t pages_held() const noexcept;

  /// What `reserve(more, step)` would take: new pages, and copies of shared or keyed tails.
  std::size_t pages_needed(std::size_t more, std::size_t step) const noexcept;

  /// The most that `pages_held` grows if `more` tokens are appended at most `step` at a time.
  std::size_t growth(std::size_t more, std::size_t step) const noexcept;

  /// Makes the next `more` positions writable, if no more than `step` of them are computed at once.
  /// Where they outrun a window, its new pages serve in turn for several blocks; then nothing more
  /// may be reserved, and only all of them committed. The committed positions are left alone.
  /// Throws `context_full` or `out_of_memory` with nothing changed.
  void reserve(std::size_t more, std::size_t step);

  /// Appends tokens whose positions were reserved and have been written.
  void commit(std::span<const Token> tokens) noexcept;

  /// Makes an empty sequence hold `tokens`, and copies of `bytes`: for each group in turn, its
  /// pages from the block in `first_blocks` on. Fails as `reserve` does.
  void assign(std::span<const Token> tokens, std::span<const std::size_t> first_blocks,
              std::span<const std::byte> bytes);

  /// Notes the checksums of the full pages from the one that holds `position` on.
  void seal(std::size_t position) noexcept;
  /// Whether all its sealed pages still match their checksums.
  bool intact() const noexcept;

  /// Gives back the pages that left their window more than `undo_tokens` ago.
  void slide() noexcept;

  /// Keeps at most `size` tokens and returns how many: none, if the token after them would read a
  /// page that was given back. Reserved pages go back too.
  std::size_t truncate(std::size_t size) noexcept;

  /// Shares the committed pages.
  PageSequence fork() const;

  // The prefix cache. `root` starts the key chain, and is the same in all calls on one sequence.
  // No pages may be reserved during these calls.

  /// Appends as much of `wanted`, which starts with `tokens()`, as cached pages let it go on from,
  /// and returns the new size. Pages that have left their window by then need not be cached.
  /// Full pages are shared; part of one is copied, if there is a page to copy it to.
  std::size_t reuse(const Hash128& root, std::span<const Token> wanted) noexcept;

  /// Seals the full pages and enters them in the index. One that is there already is shared in
  /// place of ours.
  void publish(const Hash128& root) noexcept;

  /// The same with partly filled last pages too, which must then be copied to be extended.
  void publish_all(const Hash128& root) noexcept;

  /// The key of the block that would hold the next token if the sequence went on as `wanted`, which
  /// must fill that block. Requires that the full pages are published.
  Hash128 next_key(const Hash128& root, std::span<const Token> wanted) const noexcept;

  /// What the index has as the parent of a page. Requires that the blocks before it are published.
  Hash128 parent_key(const Hash128& root, std::size_t block, std::size_t group) const noexcept;

  /// Where `wanted` first passes from a block that is not cached to one that is; or `SIZE_MAX`.
  /// Requires that the full pages are published.
  std::size_t end_of_gap(const Hash128& root, std::span<const Token> wanted) const noexcept;

 private:
  // One group's pages, for the blocks from `first` to `blocks_`.
  struct Table {
    std::byte** pages = nullptr;  // In `addresses_`.
    std::size_t first = 0;
    std::size_t repeats = 0;      // The last reserved entries, which repeat earlier reserved ones.
    std::byte* source = nullptr;  // Only within `reuse_part`.
  };

  void check_context(std::size_t more) const;
  void check_available(std::size_t needed) const;
  std::size_t filled_blocks() const noexcept;
  bool must_copy_tail(const Table& table, std::size_t more) const noexcept;
  std::size_t new_pages(std::size_t group, std::size_t more, std::size_t step) const noexcept;
  std::byte* copy_of(const std::byte* page) noexcept;
  void release_before(Table& table, std::size_t block) noexcept;
  void release_from(std::size_t block) noexcept;

  std::size_t cached_blocks(const Hash128& root, std::span<const Token> wanted) noexcept;
  void reuse_blocks(const Hash128& root, std::span<const Token> wanted) noexcept;
  void reuse_part(const Hash128& root, std::span<const Token> part) noexcept;
  void publish_block(const Hash128& root, std::span<const Token> content) noexcept;

  PagePool* pool_;
  std::size_t context_;
  std::unique_ptr<Token[]> tokens_;
  std::unique_ptr<Hash128[]> keys_;  // Of the published blocks; a search writes on past them.
  std::unique_ptr<std::byte*[]> addresses_;
  std::vector<Table> tables_;
  std::size_t size_ = 0;
  std::size_t blocks_ = 0;     // The end of each table, the reserved entries included.
  std::size_t published_ = 0;  // Leading blocks that are full, with their pages in the index.
};

}  // namespace drywood::kv
