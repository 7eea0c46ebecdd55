// One run of tokens and the pages that hold their keys and values.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "kv/page_pool.hpp"

namespace drywood::kv {

/// To append: `reserve`, write to `pages()`, then `commit`. Only the constructor and `fork` use
/// the heap.
class PageSequence {
 public:
  /// Empty, with room for `context` tokens.
  PageSequence(PagePool& pool, std::size_t context);

  PageSequence(PageSequence&& other) noexcept;
  PageSequence& operator=(PageSequence&& other) noexcept;
  ~PageSequence();

  std::span<const Token> tokens() const noexcept { return {tokens_.get(), size_}; }
  std::size_t size() const noexcept { return size_; }

  /// Position `p` is in `pages()[p / page_tokens]`. The table stays where it is.
  std::byte* const* pages() const noexcept { return pages_.get(); }

  /// What `reserve(more)` would take: new pages, and a copy of a shared or keyed tail.
  std::size_t pages_needed(std::size_t more) const noexcept;

  /// Makes the next `more` positions writable. Throws `context_full` or `out_of_memory` with
  /// nothing changed.
  void reserve(std::size_t more);

  /// Appends tokens whose positions were reserved and have been written.
  void commit(std::span<const Token> tokens) noexcept;

  /// Keeps at most `size` tokens and returns how many. Reserved pages go back too.
  std::size_t truncate(std::size_t size) noexcept;

  /// Shares the committed pages.
  PageSequence fork() const;

  // The prefix cache. `root` starts the key chain, and is the same in all calls on one sequence.
  // No pages may be reserved during these calls.

  /// Appends as much of `wanted`, which starts with `tokens()`, as cached pages hold, and returns
  /// the new size. Full pages are shared; part of one is copied, if there is a page to copy it to.
  std::size_t reuse(const Hash128& root, std::span<const Token> wanted) noexcept;

  /// Enters the full pages in the index. One that is there already is shared in place of ours.
  void publish(const Hash128& root) noexcept;

  /// The same with a partly filled last page too, which must then be copied to be extended.
  void publish_all(const Hash128& root) noexcept;

  /// The key of the page that would hold the next token if the sequence went on as `wanted`, which
  /// must fill that page. Requires that the full pages are published.
  Hash128 next_key(const Hash128& root, std::span<const Token> wanted) const noexcept;

 private:
  bool must_copy_tail(std::size_t more) const noexcept;
  Hash128 last_key(const Hash128& root) const noexcept;
  void publish_page(const Hash128& root, std::size_t count) noexcept;
  void append_cached(std::byte* page, std::span<const Token> tokens) noexcept;

  PagePool* pool_;
  std::size_t context_;
  std::unique_ptr<Token[]> tokens_;
  std::unique_ptr<std::byte*[]> pages_;
  std::size_t size_ = 0;
  std::size_t held_ = 0;       // Entries of `pages_`, the reserved ones included.
  std::size_t published_ = 0;  // Leading pages that are full and in the index.
};

}  // namespace drywood::kv
