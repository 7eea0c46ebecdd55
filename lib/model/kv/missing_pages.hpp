// The pages that a prompt lacks, and which of a store's are worth asking for.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "kv/sequence_memory.hpp"

namespace drywood::kv {

/// Has an entry for each page of the prompt's full blocks that the sequence has not reached,
/// ordered by block and then by group. With recurrent layers, entries for the pages of the state
/// after each block follow. Few blocks have a state, so a store is asked only about the last page
/// of each.
class MissingPages {
 public:
  /// `sequence` holds a prefix of `prompt`, and has been checkpointed.
  MissingPages(const SequenceMemory& sequence, const Hash128& root, std::span<const Token> prompt);

  PageId id(std::size_t entry) const noexcept;
  /// The positions at which the entry's tokens start and end.
  std::size_t start(std::size_t entry) const noexcept { return block(entry) * page_tokens; }
  std::size_t end(std::size_t entry) const noexcept { return start(entry) + page_tokens; }

  void mark_present(std::size_t entry) noexcept { present_[entry] = true; }
  /// Marks a page that must not be fetched.
  void exclude(std::size_t entry) noexcept { excluded_[entry] = true; }
  /// The entries that are neither present nor excluded.
  std::vector<std::size_t> missing() const;

  /// Chooses, of the entries that a store offers, those that let the sequence skip furthest ahead.
  /// For a sliding window that is only the last window. They are listed last page first, so that
  /// fetching from the end and computing from the start meet in the middle.
  std::vector<std::size_t> choose(std::span<const std::size_t> offered) const;

  /// How many pages the prompt could still use.
  std::size_t useful() const { return choose(missing()).size(); }

 private:
  std::size_t block(std::size_t entry) const noexcept {
    return first_block_ +
           (entry < ids_.size() ? entry / groups_.size() : (entry - ids_.size()) / state_pages_);
  }
  /// The entry after those of the state at `end_block`.
  std::size_t state_end(std::size_t end_block) const noexcept {
    return ids_.size() + (end_block - first_block_) * state_pages_;
  }
  std::size_t window_start(std::size_t group, std::size_t end) const noexcept;
  std::size_t furthest_block(const std::vector<bool>& available) const;

  PageGroups groups_;
  std::size_t state_pages_;
  std::size_t first_block_;
  std::size_t last_token_block_;
  std::vector<PageId> ids_;
  std::vector<bool> present_;
  std::vector<bool> excluded_;
};

}  // namespace drywood::kv
