// The groups of layers that have pages of their own, and how many pages their windows need.
#pragma once

#include <cstddef>
#include <utility>
#include <vector>

namespace drywood::kv {

/// Pages are kept this many tokens longer than a sliding window needs them, so that a sequence can
/// always roll back by this many tokens.
constexpr std::size_t undo_tokens = 32;

/// A sequence's page table for each group. Position `p` is in `tables[group][p / page_tokens]`,
/// which is null if that page has been released.
struct PageTables {
  std::byte* const* first = nullptr;
  std::size_t stride = 0;

  std::byte* const* operator[](std::size_t group) const noexcept { return first + group * stride; }
};

/// What a forward pass reads of one sequence's memory, averaged over the groups.
struct Traffic {
  std::size_t rows = 0;  ///< The tokens that are computed.
  double attended = 0;   ///< Pairs of such a token and a position that it attends to.
  double read = 0;       ///< Positions that at least one of them attends to.
};

/// A block is the `page_tokens` positions that one page of each group holds. In a group with the
/// window `w`, the token at `p` reads the positions from `p - w + 1`.
class PageGroups {
 public:
  /// Takes each group's sliding window, or 0 for full attention. There is at least one group.
  explicit PageGroups(std::vector<std::size_t> windows = {0}) : windows_(std::move(windows)) {}

  std::size_t size() const noexcept { return windows_.size(); }
  std::size_t window(std::size_t group) const noexcept { return windows_[group]; }

  /// The first block that the token at `position` reads.
  std::size_t first_block(std::size_t group, std::size_t position) const noexcept;

  /// How many of a sequence's `blocks` blocks the group may need at once, while `step` tokens are
  /// appended.
  std::size_t live_blocks(std::size_t group, std::size_t blocks, std::size_t step) const noexcept;

  /// The most pages that a sequence holds on its way to `tokens`, in steps of at most `step`.
  std::size_t pages_for(std::size_t tokens, std::size_t step) const noexcept;

  /// The most tokens for which `pages_for` is at most `pages`, or `SIZE_MAX` if there is no limit.
  std::size_t tokens_in(std::size_t pages, std::size_t step) const noexcept;

  /// The traffic of computing `count` tokens from `position` on.
  Traffic traffic(std::size_t position, std::size_t count) const noexcept;

 private:
  std::vector<std::size_t> windows_;
};

}  // namespace drywood::kv
