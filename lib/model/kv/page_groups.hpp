// The groups of layers that have pages of their own, and how many pages their windows need.
#pragma once

#include <cstddef>
#include <utility>
#include <vector>

namespace drywood::kv {

/// Pages are kept this many tokens longer than a window needs them, so that as many tokens can
/// always be taken back.
constexpr std::size_t undo_tokens = 32;

/// A block is the `page_tokens` positions that one page of each group holds. In a group with the
/// window `w`, the token at `p` reads the positions from `p - w + 1`.
class PageGroups {
 public:
  /// One window for each group, of which there is at least one; 0 is none.
  explicit PageGroups(std::vector<std::size_t> windows = {0}) : windows_(std::move(windows)) {}

  std::size_t size() const noexcept { return windows_.size(); }
  std::size_t window(std::size_t group) const noexcept { return windows_[group]; }

  /// The first block that the token at `position` reads.
  std::size_t first_block(std::size_t group, std::size_t position) const noexcept;

  /// The most of `blocks` that the group needs at once while `step` tokens are appended.
  std::size_t live_blocks(std::size_t group, std::size_t blocks, std::size_t step) const noexcept;

  /// The most pages that a sequence holds on its way to `tokens`, in steps of at most `step`.
  std::size_t pages_for(std::size_t tokens, std::size_t step) const noexcept;

  /// The most tokens for which that is within `pages`; `SIZE_MAX` if it is for any number.
  std::size_t tokens_in(std::size_t pages, std::size_t step) const noexcept;

 private:
  std::vector<std::size_t> windows_;
};

}  // namespace drywood::kv
