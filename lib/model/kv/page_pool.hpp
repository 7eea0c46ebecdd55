// The pool of KV pages: a fixed number of reference-counted pages, and the prefix cache over them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "base/memory.hpp"
#include "kv/page_groups.hpp"
#include "kv/prefix_index.hpp"
#include "kv/state_layout.hpp"

namespace drywood::kv {

/// A page is held by one or more sequences, or is free, or is cached: no sequence holds it, but it
/// stays in the prefix index until it is evicted. The pool never uses the heap, and a page takes
/// physical memory only once it has been used. The pool must outlive its sequences and must not
/// move while they exist. It is not thread-safe.
class PagePool {
 public:
  /// `page_bytes` is a multiple of 64. Throws if the system refuses the address space.
  PagePool(std::size_t page_bytes, std::size_t pages, PageGroups groups = PageGroups(),
           StateLayout states = {});

  const PageGroups& groups() const noexcept { return groups_; }
  const StateLayout& states() const noexcept { return state_layout_; }
  /// The parent key of one page of the state after a block, given that of the block's first group.
  Hash128 state_key(const Hash128& parent, std::size_t page) const noexcept {
    return group_key(parent, groups_.size() + page);
  }
  std::size_t page_bytes() const noexcept { return page_bytes_; }
  std::size_t capacity() const noexcept { return capacity_; }
  /// The memory that the pool takes when every page has been used.
  std::size_t bytes() const noexcept { return pages_.size() + states_.size() + index_.bytes(); }
  /// The number of pages that sequences hold.
  std::size_t used() const noexcept { return used_; }
  /// The number of pages that are free or cached.
  std::size_t available() const noexcept { return capacity_ - used_; }

  /// The pages that a sequence of one token holds.
  std::size_t min_pages() const noexcept { return groups_.size() + state_layout_.sequence_pages(); }
  /// The most pages that a sequence holds while it grows to `tokens`, at most `step` at a time.
  std::size_t pages_for(std::size_t tokens, std::size_t step) const noexcept {
    return groups_.pages_for(tokens, step) + state_layout_.sequence_pages();
  }
  /// The most tokens that a sequence can hold if it has the pool to itself.
  std::size_t max_tokens(std::size_t step) const noexcept {
    return groups_.tokens_in(capacity_ - state_layout_.sequence_pages(), step);
  }

  /// Pages from this number on have never been used.
  std::size_t touched() const noexcept { return touched_; }
  std::byte* address(std::size_t page) const noexcept { return pages_.data() + page * page_bytes_; }

  /// The `hash64` that a page's bytes had when it was sealed; nothing for a page that is free or
  /// may still be written. Every page in the prefix index is sealed.
  std::optional<std::uint64_t> checksum(const std::byte* page) const noexcept;
  /// False if the page is sealed and its bytes have changed since.
  bool intact(const std::byte* page) const noexcept;

  /// The page that holds exactly `tokens` after `parent`, or null.
  const std::byte* find(const Hash128& parent, std::span<const Token> tokens) const noexcept;
  /// Caches a copy of a page from a store. Returns false if it is cached already, or if sequences
  /// hold every page.
  bool adopt(const Hash128& parent, std::span<const Token> tokens,
             std::span<const std::byte> bytes) noexcept;

  /// Gives the memory of pages that no sequence holds back to the system, until at most `kept` are
  /// left: first that of free pages, and then that of the cached ones that were used longest ago.
  void trim(std::size_t kept) noexcept;

  /// Empties the prefix index, after a fault that may have reached any page. Pages that are held
  /// stay so, and are free once they are released.
  void purge() noexcept;
  /// Counts the calls of `purge`. A page that was read from the pool before the last one may be
  /// wrong.
  std::uint64_t purges() const noexcept { return purges_; }

 private:
  friend class RecurrentMemory;
  friend class SequenceMemory;

  // A page that was never used has an all-zero state, so the states need no initialisation.
  struct State {
    std::size_t holders;
    State* older;  // Links of the LRU list of cached pages.
    State* newer;  // In a free page, this is the next free one.
    std::uint64_t checksum;
    bool sealed;
  };

  /// Requires an available page. Prefers a free page, then a trimmed or unused one, and last evicts
  /// the least recently used cached page.
  std::byte* take() noexcept;
  /// Adds a holder to a page that is held or cached.
  void hold(const std::byte* page) noexcept;
  void release(const std::byte* page) noexcept;
  /// Whether the page has one holder and is not in the prefix index, and so needs no copy-on-write.
  bool writable(const std::byte* page) const noexcept;
  /// Records the page's checksum, unless it has one.
  void seal(const std::byte* page) noexcept;
  void unseal(const std::byte* page) noexcept { state(page).sealed = false; }

  std::size_t number(const std::byte* page) const noexcept {
    return static_cast<std::size_t>(page - pages_.data()) / page_bytes_;
  }
  State& state(const std::byte* page) const noexcept { return states_.as<State>()[number(page)]; }
  void remove_from_cached(State& cached) noexcept;
  State& evict_oldest() noexcept;
  void set_free(State& page) noexcept;

  PageGroups groups_;
  StateLayout state_layout_;
  std::size_t page_bytes_;
  std::size_t capacity_;
  Buffer pages_;
  Buffer states_;
  PrefixIndex index_;
  std::size_t used_ = 0;
  std::size_t touched_ = 0;
  std::uint64_t purges_ = 0;
  std::size_t trimmed_count_ = 0;
  State* free_ = nullptr;
  State* trimmed_ = nullptr;  // Free pages that take no memory.
  State* oldest_ = nullptr;
  State* newest_ = nullptr;
};

}  // namespace drywood::kv
