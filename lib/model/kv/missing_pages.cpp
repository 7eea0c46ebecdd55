#include "kv/missing_pages.hpp"

#include <algorithm>

namespace drywood::kv {

MissingPages::MissingPages(const SequenceMemory& sequence, const Hash128& root,
                           std::span<const Token> prompt)
    : groups_(sequence.pool().groups()),
      state_pages_(sequence.pool().states().state_pages()),
      first_block_(sequence.size() / page_tokens),
      last_token_block_((prompt.size() - 1) / page_tokens) {
  Hash128 key = sequence.parent_key(root, first_block_, 0);
  for (std::size_t block = first_block_; block < prompt.size() / page_tokens; ++block) {
    const auto tokens = prompt.subspan(block * page_tokens, page_tokens);
    for (std::size_t group = 0; group < groups_.size(); ++group) {
      ids_.push_back(make_page_id(root, group_key(key, group), tokens));
      present_.push_back(sequence.pool().find(ids_.back().parent, tokens) != nullptr);
    }
    key = page_key(key, tokens);
  }
  for (std::size_t entry = 0; entry < ids_.size() && state_pages_ != 0; entry += groups_.size()) {
    const bool cached =
        RecurrentMemory::is_cached(sequence.pool(), ids_[entry].parent, ids_[entry].tokens);
    present_.insert(present_.end(), state_pages_, cached);
  }
  excluded_.resize(present_.size());
}

PageId MissingPages::id(std::size_t entry) const noexcept {
  if (entry < ids_.size()) return ids_[entry];
  PageId id = ids_[(block(entry) - first_block_) * groups_.size()];
  id.parent = group_key(id.parent, groups_.size() + (entry - ids_.size()) % state_pages_);
  return id;
}

std::vector<std::size_t> MissingPages::missing() const {
  std::vector<std::size_t> entries;
  for (std::size_t entry = 0; entry < present_.size(); ++entry) {
    if (entry >= ids_.size()) entry += state_pages_ - 1;
    if (!present_[entry] && !excluded_[entry]) entries.push_back(entry);
  }
  return entries;
}

// The first of the group's blocks that a sequence needs to continue at `end_block`. A prompt's last
// token is always computed, so a prompt that ends at a block's end needs the window of one block
// earlier.
std::size_t MissingPages::window_start(std::size_t group, std::size_t end_block) const noexcept {
  const std::size_t position = std::min(end_block, last_token_block_) * page_tokens;
  return std::min(groups_.first_block(group, position), end_block - 1);
}

// The furthest block at which every group has its last page and every sliding window is complete.
// Gaps in groups with full attention are allowed, since the pages after a gap become useful once it
// has been computed.
std::size_t MissingPages::furthest_block(const std::vector<bool>& available) const {
  std::vector<std::size_t> after_gap(groups_.size(), 0);
  std::size_t best = first_block_;
  bool whole = true;
  for (std::size_t entry = 0; entry < ids_.size(); ++entry) {
    const std::size_t group = entry % groups_.size();
    const std::size_t end_block = block(entry) + 1;
    if (!available[entry]) after_gap[group] = end_block;
    const std::size_t first =
        groups_.window(group) == 0 ? end_block - 1 : window_start(group, end_block);
    whole = (whole || group == 0) && after_gap[group] <= first;
    const bool has_state = state_pages_ == 0 ||
                           (end_block <= last_token_block_ && available[state_end(end_block) - 1]);
    if (whole && has_state && group + 1 == groups_.size()) best = end_block;
  }
  return best;
}

std::vector<std::size_t> MissingPages::choose(std::span<const std::size_t> offered) const {
  std::vector<bool> available = present_;
  for (const std::size_t entry : offered) available[entry] = true;
  const std::size_t end_block = furthest_block(available);
  std::vector<std::size_t> chosen;
  if (end_block == first_block_) return chosen;
  for (std::size_t entry = state_end(end_block - 1); entry < state_end(end_block); ++entry) {
    if (!present_[entry]) chosen.push_back(entry);
  }
  for (std::size_t entry = (end_block - first_block_) * groups_.size(); entry-- > 0;) {
    if (present_[entry] || !available[entry]) continue;
    if (block(entry) >= window_start(entry % groups_.size(), end_block)) chosen.push_back(entry);
  }
  return chosen;
}

}  // namespace drywood::kv
