// A fixed budget of reference-counted pages, whose bytes mean nothing here.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "base/memory.hpp"
#include "kv/page_groups.hpp"
#include "kv/prefix_index.hpp"

namespace drywood::kv {

/// A page is held by sequences, or free, or cached: held by none, but still in the prefix index
/// until its room is needed. Nothing comes from the heap, and a page and its bookkeeping take
/// memory only from their first use. The pool must outlive its sequences and stay where it is while
/// they live. For one thread at a time.
class PagePool {
 public:
  /// `page_bytes` is a multiple of 64. Throws if the system refuses the address space.
  PagePool(std::size_t page_bytes, std::size_t pages, PageGroups groups = PageGroups());

  const PageGroups& groups() const noexcept { return groups_; }
  std::size_t page_bytes() const noexcept { return page_bytes_; }
  std::size_t capacity() const noexcept { return capacity_; }
  /// The memory that it takes when it is full.
  std::size_t bytes() const noexcept { return pages_.size() + states_.size() + index_.bytes(); }
  /// Held by sequences.
  std::size_t used() const noexcept { return used_; }
  /// Free or cached.
  std::size_t available() const noexcept { return capacity_ - used_; }

  /// Pages from this number on were never handed out.
  std::size_t touched() const noexcept { return touched_; }
  std::byte* address(std::size_t page) const noexcept { return pages_.data() + page * page_bytes_; }

  /// The `hash64` that a page's bytes had when it was sealed; nothing for a page that is free or
  /// may still be written. Every page in the prefix index is sealed.
  std::optional<std::uint64_t> checksum(const std::byte* page) const noexcept;
  /// False if the page is sealed and its bytes have changed since.
  bool intact(const std::byte* page) const noexcept;

  /// The page that holds exactly `tokens` after `parent`, or null.
  const std::byte* find(const Hash128& parent, std::span<const Token> tokens) const noexcept;
  /// Caches a copy of a page from outside. False if that is there already, or all pages are held.
  bool adopt(const Hash128& parent, std::span<const Token> tokens,
             std::span<const std::byte> bytes) noexcept;

  /// Gives the memory of pages that no sequence holds back to the system, until at most `kept` are
  /// left: first that of free pages, and then that of the cached ones that were used longest ago.
  void trim(std::size_t kept) noexcept;

  /// Empties the prefix index, after a fault that may have reached any page. Pages that are held
  /// stay so, and are free once they are released.
  void purge() noexcept;
  /// A page that was read from the pool before this last rose may be wrong.
  std::uint64_t purges() const noexcept { return purges_; }

 private:
  friend class PageSequence;

  // All zero bytes is a page that was never used.
  struct State {
    std::size_t holders;
    State* older;  // In the list of cached pages.
    State* newer;  // The same; for a free page, the next free one.
    std::uint64_t checksum;
    bool sealed;
  };

  /// Requires an available page. Takes a freed one, else a trimmed or untouched one, else the
  /// cached one that was released longest ago.
  std::byte* take() noexcept;
  /// Adds a holder to a page that is held or cached.
  void hold(const std::byte* page) noexcept;
  void release(const std::byte* page) noexcept;
  /// Whether the page's only holder may write to it.
  bool writable(const std::byte* page) const noexcept;
  /// Notes the page's checksum, unless it has one.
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
