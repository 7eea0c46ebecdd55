// How a sequence's pages enter the prefix index, and how it finds those of others.
#include <algorithm>
#include <utility>

#include "kv/page_sequence.hpp"

namespace drywood::kv {
namespace {

// Of `tokens`, those in the block; perhaps not a whole one.
std::span<const Token> block_of(std::span<const Token> tokens, std::size_t block) noexcept {
  const auto rest = tokens.subspan(block * page_tokens);
  return rest.first(std::min(page_tokens, rest.size()));
}

}  // namespace

Hash128 PageSequence::parent_key(const Hash128& root, std::size_t block,
                                 std::size_t group) const noexcept {
  return group_key(block == 0 ? root : keys_[block - 1], group);
}

Hash128 PageSequence::next_key(const Hash128& root, std::span<const Token> wanted) const noexcept {
  return page_key(parent_key(root, published_, 0), block_of(wanted, published_));
}

std::size_t PageSequence::end_of_gap(const Hash128& root,
                                     std::span<const Token> wanted) const noexcept {
  Hash128 key = parent_key(root, published_, 0);
  bool in_gap = false;
  for (std::size_t block = published_; block < wanted.size() / page_tokens; ++block) {
    const auto content = block_of(wanted, block);
    bool cached = true;
    for (std::size_t group = 0; cached && group < tables_.size(); ++group) {
      cached = pool_->find(group_key(key, group), content) != nullptr;
    }
    if (cached && in_gap) return block * page_tokens;
    in_gap = !cached;
    key = page_key(key, content);
  }
  return SIZE_MAX;
}

// The most whole blocks of `wanted` after which every group has all that its next token reads.
std::size_t PageSequence::cached_blocks(const Hash128& root,
                                        std::span<const Token> wanted) noexcept {
  const std::size_t blocks = wanted.size() / page_tokens;
  std::size_t found = published_;
  std::size_t clear = 0;  // From this position on, no window reaches a page that is missing.
  for (std::size_t block = published_; block < blocks && clear <= blocks * page_tokens; ++block) {
    const auto content = block_of(wanted, block);
    const std::size_t end = (block + 1) * page_tokens;
    keys_[block] = page_key(parent_key(root, block, 0), content);
    for (std::size_t group = 0; group < tables_.size(); ++group) {
      if (pool_->index_.find(parent_key(root, block, group), content)) continue;
      if (groups().window(group) == 0) return found;
      // Even a window of one position must hit something, or an empty cache would hold any prompt.
      clear = std::max(clear, end + std::max<std::size_t>(groups().window(group) - 1, 1));
    }
    if (end >= clear) found = block + 1;
  }
  return found;
}

// Goes on to the end of `wanted`, whole blocks that `cached_blocks` has found, in place of any
// tail.
void PageSequence::reuse_blocks(const Hash128& root, std::span<const Token> wanted) noexcept {
  const std::size_t blocks = wanted.size() / page_tokens;
  release_from(published_);
  for (std::size_t group = 0; group < tables_.size(); ++group) {
    Table& table = tables_[group];
    const std::size_t first = groups().first_block(group, wanted.size());
    if (first > published_) release_before(table, first);
    for (std::size_t block = std::max(first, published_); block < blocks; ++block) {
      const auto page = pool_->index_.find(parent_key(root, block, group), block_of(wanted, block));
      table.pages[block] = pool_->address(*page);
      pool_->hold(table.pages[block]);
    }
  }
  blocks_ = published_ = blocks;
  commit(wanted.subspan(size_));
}

// Fills the block after the published ones with as much of `part` as every group has cached.
// Copying now rather than at the first write means that a sequence never needs more pages than its
// tokens fill, which the scheduler's guarantee of progress rests on.
void PageSequence::reuse_part(const Hash128& root, std::span<const Token> part) noexcept {
  const std::size_t own = size_ % page_tokens;
  for (std::size_t group = 0; group < tables_.size(); ++group) {
    const auto match = pool_->index_.find_longest(parent_key(root, published_, group), part);
    if (match.tokens <= own) return;
    // The copy would get a checksum of its own, which would hide the damage.
    if (!pool_->intact(pool_->address(match.page))) return;
    part = part.first(match.tokens);
    tables_[group].source = pool_->address(match.page);
  }
  for (const Table& table : tables_) pool_->hold(table.source);
  if (pool_->available() >= tables_.size()) {
    for (Table& table : tables_) {
      std::byte* copy = copy_of(table.source);
      if (own != 0) pool_->release(table.pages[published_]);
      table.pages[published_] = copy;
    }
    blocks_ = published_ + 1;
    commit(part.subspan(own));
  }
  for (const Table& table : tables_) pool_->release(table.source);
}

std::size_t PageSequence::reuse(const Hash128& root, std::span<const Token> wanted) noexcept {
  wanted = wanted.first(std::min(wanted.size(), context_));
  publish(root);
  if (const std::size_t blocks = cached_blocks(root, wanted); blocks > published_) {
    reuse_blocks(root, wanted.first(blocks * page_tokens));
  }
  reuse_part(root, block_of(wanted, published_));
  slide();
  return size_;
}

// Keys the pages of the block after the published ones by `content`, which they start with.
void PageSequence::publish_block(const Hash128& root, std::span<const Token> content) noexcept {
  for (std::size_t group = 0; group < tables_.size(); ++group) {
    std::byte*& page = tables_[group].pages[published_];
    if (page == nullptr) continue;
    const Hash128 parent = parent_key(root, published_, group);
    if (const auto twin = pool_->index_.find(parent, content)) {
      pool_->hold(pool_->address(*twin));
      pool_->release(std::exchange(page, pool_->address(*twin)));
      continue;
    }
    const std::size_t number = pool_->number(page);
    if (pool_->index_.contains(number)) {
      if (content.size() < page_tokens) continue;
      pool_->index_.erase(number);  // A shorter fork keyed it by its first tokens only.
    }
    pool_->seal(page);
    pool_->index_.insert(number, parent, content);
  }
}

void PageSequence::publish(const Hash128& root) noexcept {
  for (; published_ < size_ / page_tokens; ++published_) {
    publish_block(root, block_of(tokens(), published_));
    keys_[published_] = next_key(root, tokens());
  }
}

void PageSequence::publish_all(const Hash128& root) noexcept {
  publish(root);
  if (size_ % page_tokens != 0) publish_block(root, block_of(tokens(), published_));
}

}  // namespace drywood::kv
