// The pages that a prompt lacks, and which of a store's are worth asking for.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "kv/page_sequence.hpp"
#include "store/page_format.hpp"

namespace drywood::store {

/// Its entries are the pages of the prompt's full blocks from `first_block`, group after group
/// within each block.
class WishList {
 public:
  /// `sequence` holds the start of `prompt`, with its full pages published.
  WishList(const kv::PagePool& pool, const Hash128& root, const kv::PageSequence& sequence,
           std::span<const Token> prompt);

  const PageId& id(std::size_t entry) const noexcept { return ids_[entry]; }
  std::size_t block(std::size_t entry) const noexcept {
    return first_block_ + entry / groups_.size();
  }

  void mark_present(std::size_t entry) noexcept { present_[entry] = true; }
  /// The page is not to be asked for.
  void shun(std::size_t entry) noexcept { shunned_[entry] = true; }
  /// The entries that are neither present nor shunned.
  std::vector<std::size_t> missing() const;

  /// Of the entries that a store has, those that take the prompt furthest: for a sliding window
  /// only its last stretch. The last come first, so that they meet a computation from the start.
  std::vector<std::size_t> choose(std::span<const std::size_t> offered) const;

  /// How many pages the prompt could still use.
  std::size_t useful() const { return choose(missing()).size(); }

 private:
  std::size_t window_start(std::size_t group, std::size_t end) const noexcept;
  std::size_t reach(const std::vector<bool>& available) const;

  kv::PageGroups groups_;
  std::size_t first_block_;
  std::size_t last_token_block_;
  std::vector<PageId> ids_;
  std::vector<bool> present_;
  std::vector<bool> shunned_;
};

}  // namespace drywood::store
