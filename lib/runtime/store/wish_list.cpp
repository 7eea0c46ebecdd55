#include "store/wish_list.hpp"

#include <algorithm>

namespace drywood::store {

WishList::WishList(const kv::PagePool& pool, const Hash128& root, const kv::PageSequence& sequence,
                   std::span<const Token> prompt)
    : groups_(pool.groups()),
      first_block_(sequence.size() / kv::page_tokens),
      last_token_block_((prompt.size() - 1) / kv::page_tokens) {
  Hash128 key = sequence.parent_key(root, first_block_, 0);
  for (std::size_t block = first_block_; block < prompt.size() / kv::page_tokens; ++block) {
    const auto tokens = prompt.subspan(block * kv::page_tokens, kv::page_tokens);
    for (std::size_t group = 0; group < groups_.size(); ++group) {
      ids_.push_back(make_page_id(root, kv::group_key(key, group), tokens));
      present_.push_back(pool.find(ids_.back().parent, tokens) != nullptr);
    }
    key = kv::page_key(key, tokens);
  }
  shunned_.resize(ids_.size());
}

std::vector<std::size_t> WishList::missing() const {
  std::vector<std::size_t> entries;
  for (std::size_t entry = 0; entry < ids_.size(); ++entry) {
    if (!present_[entry] && !shunned_[entry]) entries.push_back(entry);
  }
  return entries;
}

// The first block of the group that it takes to go on from the block `end`. The last token is
// always computed, so a prompt that ends with its block goes on from the block before.
std::size_t WishList::window_start(std::size_t group, std::size_t end) const noexcept {
  const std::size_t position = std::min(end, last_token_block_) * kv::page_tokens;
  return std::min(groups_.first_block(group, position), end - 1);
}

// The end of the last block that has all its pages and whole windows before it. Gaps in the other
// groups do not count: the pages after one are of use once it has been computed.
std::size_t WishList::reach(const std::vector<bool>& available) const {
  std::vector<std::size_t> after_gap(groups_.size(), 0);
  std::size_t best = first_block_;
  bool whole = true;
  for (std::size_t entry = 0; entry < ids_.size(); ++entry) {
    const std::size_t group = entry % groups_.size();
    const std::size_t end = block(entry) + 1;
    if (!available[entry]) after_gap[group] = end;
    const std::size_t start = groups_.window(group) == 0 ? end - 1 : window_start(group, end);
    whole = (whole || group == 0) && after_gap[group] <= start;
    if (whole && group + 1 == groups_.size()) best = end;
  }
  return best;
}

std::vector<std::size_t> WishList::choose(std::span<const std::size_t> offered) const {
  std::vector<bool> available = present_;
  for (const std::size_t entry : offered) available[entry] = true;
  const std::size_t end = reach(available);
  std::vector<std::size_t> chosen;
  for (std::size_t entry = (end - first_block_) * groups_.size(); entry-- > 0;) {
    if (present_[entry] || !available[entry]) continue;
    if (block(entry) >= window_start(entry % groups_.size(), end)) chosen.push_back(entry);
  }
  return chosen;
}

}  // namespace drywood::store
