#include "kv/sequence_memory.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/checked.hpp"

namespace drywood::kv {

std::span<const Token> SequenceMemory::block_of(std::span<const Token> tokens,
                                                std::size_t block) noexcept {
  const auto rest = tokens.subspan(block * page_tokens);
  return rest.first(std::min(page_tokens, rest.size()));
}

// Tokens and tables are left uninitialised, so that a long context costs memory only as it fills.
SequenceMemory::SequenceMemory(PagePool& pool, std::size_t context)
    : pool_(&pool),
      context_(context),
      tokens_(new Token[context]),
      keys_(new Hash128[context / page_tokens]),
      addresses_(new std::byte*[checked_mul(pool.groups().size(), ceil_div(context, page_tokens))]),
      tables_(pool.groups().size()),
      states_(pool) {
  for (std::size_t group = 0; group < tables_.size(); ++group) {
    tables_[group].pages = addresses_.get() + group * tables().stride;
  }
}

SequenceMemory::SequenceMemory(SequenceMemory&& other) noexcept : pool_(other.pool_), context_(0) {
  *this = std::move(other);
}

SequenceMemory& SequenceMemory::operator=(SequenceMemory&& other) noexcept {
  if (this == &other) return *this;
  roll_back(0);
  pool_ = other.pool_;
  context_ = std::exchange(other.context_, 0);
  tokens_ = std::move(other.tokens_);
  keys_ = std::move(other.keys_);
  addresses_ = std::move(other.addresses_);
  tables_ = std::exchange(other.tables_, {});
  states_ = std::exchange(other.states_, {});
  size_ = std::exchange(other.size_, 0);
  blocks_ = std::exchange(other.blocks_, 0);
  cached_blocks_ = std::exchange(other.cached_blocks_, 0);
  return *this;
}

SequenceMemory::~SequenceMemory() { roll_back(0); }

PageTables SequenceMemory::tables() const noexcept {
  return {addresses_.get(), ceil_div(context_, page_tokens)};
}

std::size_t SequenceMemory::earliest() const noexcept {
  std::size_t position = states_.base_position();
  for (std::size_t group = 0; group < tables_.size(); ++group) {
    if (const std::size_t first = tables_[group].first; first != 0) {
      position = std::max(position, first * page_tokens + groups().window(group) - 1);
    }
  }
  return position;
}

std::size_t SequenceMemory::filled_blocks() const noexcept { return ceil_div(size_, page_tokens); }

std::size_t SequenceMemory::pages_held() const noexcept {
  std::size_t held = states_.pages_held();
  for (const Table& table : tables_) held += blocks_ - table.first - table.repeats;
  return held;
}

bool SequenceMemory::must_copy_tail(const Table& table, std::size_t more) const noexcept {
  return more != 0 && size_ % page_tokens != 0 &&
         !pool_->writable(table.pages[size_ / page_tokens]);
}

std::size_t SequenceMemory::new_pages(std::size_t group, std::size_t more,
                                      std::size_t step) const noexcept {
  const std::size_t filled = filled_blocks();
  const std::size_t added = ceil_div(size_ + more, page_tokens) - filled;
  return std::max(filled + groups().live_blocks(group, added, step), blocks_) - blocks_;
}

std::size_t SequenceMemory::pages_needed(std::size_t more, std::size_t step) const noexcept {
  std::size_t needed = more != 0 ? states_.pages_needed() : 0;
  for (std::size_t group = 0; group < tables_.size(); ++group) {
    needed += new_pages(group, more, step) + (must_copy_tail(tables_[group], more) ? 1 : 0);
  }
  return needed;
}

std::size_t SequenceMemory::growth(std::size_t more, std::size_t step) const noexcept {
  const std::size_t end = ceil_div(size_ + more, page_tokens);
  std::size_t pages = states_.pages_needed();
  for (std::size_t group = 0; group < tables_.size(); ++group) {
    const std::size_t first = tables_[group].first;
    pages += std::max(first + groups().live_blocks(group, end - first, step), blocks_) - blocks_;
  }
  return pages;
}

std::byte* SequenceMemory::copy_of(const std::byte* page) noexcept {
  std::byte* copy = pool_->take();
  std::memcpy(copy, page, pool_->page_bytes());
  return copy;
}

void SequenceMemory::check_context(std::size_t more) const {
  if (more > context_ - size_) {
    fail(ErrorCode::context_full,
         "{} more tokens after {} do not fit the context of {}; shorten the input", more, size_,
         context_);
  }
}

void SequenceMemory::check_available(std::size_t needed) const {
  if (needed > pool_->available()) {
    fail(ErrorCode::out_of_memory,
         "the KV cache needs {} more pages but has {} of {} left; end other sequences or raise its "
         "memory budget",
         needed, pool_->available(), pool_->capacity());
  }
}

void SequenceMemory::checkpoint(std::vector<std::byte>& out, const ImageFormat& format) const {
  std::vector<std::size_t> first_blocks;
  first_blocks.reserve(tables_.size());
  for (const Table& table : tables_) first_blocks.push_back(table.first);
  write_image(out, format, tables(), first_blocks, size_, &states_);
}

void SequenceMemory::restore(std::span<const Token> tokens, const MemoryImage& image) {
  std::span<const std::byte> bytes = image.pages;
  check_context(tokens.size());
  check_available(bytes.size() / pool_->page_bytes() + states_.pages_needed());
  states_.read_image(image.states, image.state_position, tokens.size());
  commit(tokens);
  blocks_ = filled_blocks();
  for (std::size_t group = 0; group < tables_.size(); ++group) {
    Table& table = tables_[group];
    table.first = image.first_blocks[group];
    std::fill_n(table.pages, table.first, nullptr);
    for (std::size_t block = table.first; block < blocks_; ++block) {
      table.pages[block] = copy_of(bytes.data());
      bytes = bytes.subspan(pool_->page_bytes());
    }
  }
}

void SequenceMemory::reserve(std::size_t more, std::size_t step) {
  check_context(more);
  check_available(pages_needed(more, step));
  if (more != 0) states_.reserve();
  const std::size_t end = std::max(blocks_, ceil_div(size_ + more, page_tokens));
  for (std::size_t group = 0; group < tables_.size(); ++group) {
    Table& table = tables_[group];
    if (must_copy_tail(table, more)) {
      std::byte*& tail = table.pages[size_ / page_tokens];
      pool_->release(std::exchange(tail, copy_of(tail)));
    } else if (more != 0 && size_ % page_tokens != 0) {
      pool_->unseal(table.pages[size_ / page_tokens]);
    }
    const std::size_t distinct_end = blocks_ + new_pages(group, more, step);
    const std::size_t ring = distinct_end - filled_blocks();
    for (std::size_t block = blocks_; block < end; ++block) {
      table.pages[block] = block < distinct_end ? pool_->take() : table.pages[block - ring];
    }
    table.repeats = end - distinct_end;
  }
  blocks_ = end;
}

void SequenceMemory::commit(std::span<const Token> tokens) noexcept {
  for (Table& table : tables_) {
    if (table.repeats == 0) continue;
    // The ring buffer has overwritten the first new blocks, so all earlier blocks have left the
    // window too.
    release_before(table, filled_blocks());
    for (; table.repeats > 0; --table.repeats) table.pages[table.first++] = nullptr;
  }
  states_.commit();
  std::copy(tokens.begin(), tokens.end(), tokens_.get() + size_);
  size_ += tokens.size();
}

// `block` may be past the table's end when `restore` is about to skip ahead.
void SequenceMemory::release_before(Table& table, std::size_t block) noexcept {
  for (; table.first < block; ++table.first) {
    if (table.first < blocks_) pool_->release(table.pages[table.first]);
    table.pages[table.first] = nullptr;
  }
}

// Releases the last pages first, so that they are evicted first: a page is useless without those
// before it.
void SequenceMemory::release_from(std::size_t block) noexcept {
  for (; blocks_ > block; --blocks_) {
    for (Table& table : tables_) {
      if (table.repeats > 0) {
        --table.repeats;
      } else if (table.first < blocks_) {
        pool_->release(table.pages[blocks_ - 1]);
      }
    }
  }
  for (Table& table : tables_) table.first = std::min(table.first, blocks_);
}

std::size_t SequenceMemory::first_kept_block(std::size_t group) const noexcept {
  return groups().first_block(group, size_ - std::min(size_, undo_tokens));
}

void SequenceMemory::slide() noexcept {
  for (std::size_t group = 0; group < tables_.size(); ++group) {
    release_before(tables_[group], first_kept_block(group));
  }
}

std::size_t SequenceMemory::roll_back(std::size_t size) noexcept {
  size_ = std::min(size_, size);
  for (std::size_t group = 0; group < tables_.size(); ++group) {
    // If the window lacks its first page, so does the window at every earlier position.
    if (groups().first_block(group, size_) < tables_[group].first) size_ = 0;
  }
  if (!states_.roll_back(size_)) states_.roll_back(size_ = 0);
  cached_blocks_ = std::min(cached_blocks_, size_ / page_tokens);
  release_from(filled_blocks());
  return size_;
}

SequenceMemory SequenceMemory::fork() const {
  SequenceMemory copy(*pool_, context_);
  copy.commit(tokens());
  copy.states_.share(states_, size_);
  copy.blocks_ = filled_blocks();
  copy.cached_blocks_ = cached_blocks_;
  std::copy_n(keys_.get(), cached_blocks_, copy.keys_.get());
  for (std::size_t group = 0; group < tables_.size(); ++group) {
    const Table& table = tables_[group];
    copy.tables_[group].first = table.first;
    std::copy_n(table.pages, copy.blocks_, copy.tables_[group].pages);
    for (std::size_t block = table.first; block < copy.blocks_; ++block) {
      pool_->hold(table.pages[block]);
    }
  }
  return copy;
}

Hash128 SequenceMemory::parent_key(const Hash128& root, std::size_t block,
                                   std::size_t group) const noexcept {
  return group_key(block == 0 ? root : keys_[block - 1], group);
}

Hash128 SequenceMemory::next_key(const Hash128& root,
                                 std::span<const Token> wanted) const noexcept {
  return page_key(parent_key(root, cached_blocks_, 0), block_of(wanted, cached_blocks_));
}

std::size_t SequenceMemory::end_of_gap(const Hash128& root,
                                       std::span<const Token> wanted) const noexcept {
  Hash128 key = parent_key(root, cached_blocks_, 0);
  bool in_gap = false;
  for (std::size_t block = cached_blocks_; block < wanted.size() / page_tokens; ++block) {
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

std::vector<PageId> SequenceMemory::page_ids(const Hash128& root, std::size_t first,
                                             std::size_t end) const {
  std::vector<PageId> ids;
  for (std::size_t block = first / page_tokens; block < end / page_tokens; ++block) {
    for (std::size_t group = 0; group < tables_.size(); ++group) {
      ids.push_back(make_page_id(root, parent_key(root, block, group), block_of(tokens(), block)));
    }
    const Hash128 parent = parent_key(root, block, 0);
    if (!RecurrentMemory::is_cached(*pool_, parent, block_of(tokens(), block))) continue;
    for (std::size_t page = 0; page < pool_->states().state_pages(); ++page) {
      ids.push_back(make_page_id(root, pool_->state_key(parent, page), block_of(tokens(), block)));
    }
  }
  return ids;
}

// Finds the longest prefix of `wanted`, in whole blocks, for which the cache has every page that
// the next token reads.
std::size_t SequenceMemory::find_blocks(const Hash128& root,
                                        std::span<const Token> wanted) noexcept {
  const std::size_t blocks = wanted.size() / page_tokens;
  std::size_t found = cached_blocks_;
  std::size_t unaffected = 0;  // From this position on, no window reaches a page that is missing.
  for (std::size_t block = cached_blocks_; block < blocks && unaffected <= blocks * page_tokens;
       ++block) {
    const auto content = block_of(wanted, block);
    const std::size_t end = (block + 1) * page_tokens;
    keys_[block] = page_key(parent_key(root, block, 0), content);
    for (std::size_t group = 0; group < tables_.size(); ++group) {
      if (pool_->index_.find(parent_key(root, block, group), content)) continue;
      if (groups().window(group) == 0) return found;
      // A window of one position reads no earlier page. Require one all the same, or an empty cache
      // would appear to hold every prompt.
      unaffected = std::max(unaffected, end + std::max<std::size_t>(groups().window(group) - 1, 1));
    }
    if (end < unaffected) continue;
    cached_without_state_ = end;
    if (RecurrentMemory::is_cached(*pool_, parent_key(root, block, 0), content)) found = block + 1;
  }
  return found;
}

// Extends the sequence to `wanted` with the pages that `find_blocks` has found. They replace any
// partly filled last page.
void SequenceMemory::restore_blocks(const Hash128& root, std::span<const Token> wanted) noexcept {
  const std::size_t blocks = wanted.size() / page_tokens;
  release_from(cached_blocks_);
  for (std::size_t group = 0; group < tables_.size(); ++group) {
    Table& table = tables_[group];
    const std::size_t first = groups().first_block(group, wanted.size());
    if (first > cached_blocks_) release_before(table, first);
    for (std::size_t block = std::max(first, cached_blocks_); block < blocks; ++block) {
      const auto page = pool_->index_.find(parent_key(root, block, group), block_of(wanted, block));
      table.pages[block] = pool_->address(*page);
      pool_->hold(table.pages[block]);
    }
  }
  states_.restore(parent_key(root, blocks - 1, 0), block_of(wanted, blocks - 1), wanted.size());
  blocks_ = cached_blocks_ = blocks;
  commit(wanted.subspan(size_));
}

// Fills the first block that is not full with as much of `part` as every group has cached. The
// pages are copied now, not at the first write, so that a sequence never needs more pages than its
// tokens fill. The scheduler relies on that to guarantee progress.
void SequenceMemory::restore_tail(const Hash128& root, std::span<const Token> part) noexcept {
  const std::size_t own = size_ % page_tokens;
  for (std::size_t group = 0; group < tables_.size(); ++group) {
    const auto match = pool_->index_.find_longest(parent_key(root, cached_blocks_, group), part);
    if (match.tokens <= own) return;
    // A copy of a damaged page would get a new checksum, which would hide the damage.
    if (!pool_->intact(pool_->address(match.page))) return;
    part = part.first(match.tokens);
    tables_[group].source = pool_->address(match.page);
  }
  for (const Table& table : tables_) pool_->hold(table.source);
  if (pool_->available() >= tables_.size()) {
    for (Table& table : tables_) {
      std::byte* copy = copy_of(table.source);
      if (own != 0) pool_->release(table.pages[cached_blocks_]);
      table.pages[cached_blocks_] = copy;
    }
    blocks_ = cached_blocks_ + 1;
    commit(part.subspan(own));
  }
  for (const Table& table : tables_) pool_->release(table.source);
}

std::size_t SequenceMemory::restore(const Hash128& root, std::span<const Token> wanted) noexcept {
  wanted = wanted.first(std::min(wanted.size(), context_));
  checkpoint(root);
  if (const std::size_t blocks = find_blocks(root, wanted); blocks > cached_blocks_) {
    restore_blocks(root, wanted.first(blocks * page_tokens));
  }
  if (!states_.in_use()) restore_tail(root, block_of(wanted, cached_blocks_));
  slide();
  return size_;
}

// Enters the pages of the first uncached block in the index, under `content`, the tokens that they
// hold.
void SequenceMemory::cache_block(const Hash128& root, std::span<const Token> content) noexcept {
  for (std::size_t group = 0; group < tables_.size(); ++group) {
    std::byte*& page = tables_[group].pages[cached_blocks_];
    if (page == nullptr) continue;
    const Hash128 parent = parent_key(root, cached_blocks_, group);
    if (const auto existing = pool_->index_.find(parent, content)) {
      pool_->hold(pool_->address(*existing));
      pool_->release(std::exchange(page, pool_->address(*existing)));
      continue;
    }
    const std::size_t number = pool_->number(page);
    if (pool_->index_.contains(number)) {
      if (content.size() < page_tokens) continue;
      pool_->index_.erase(number);  // A shorter fork entered it under fewer tokens.
    }
    pool_->seal(page);
    pool_->index_.insert(number, parent, content);
  }
}

void SequenceMemory::plan_checkpoint(std::size_t position, std::size_t more) noexcept {
  position = last_boundary(position);
  if (states_.in_use() && size_ < position && position <= size_ + more) {
    states_.plan_checkpoint(position);
  }
}

std::size_t SequenceMemory::checkpoint_interval() const noexcept {
  return page_tokens * std::max<std::size_t>(pool_->states().state_pages() / tables_.size(), 1);
}

void SequenceMemory::checkpoint(const Hash128& root) noexcept {
  for (; cached_blocks_ < size_ / page_tokens; ++cached_blocks_) {
    cache_block(root, block_of(tokens(), cached_blocks_));
    states_.cache_planned(parent_key(root, cached_blocks_, 0), block_of(tokens(), cached_blocks_),
                          (cached_blocks_ + 1) * page_tokens);
    keys_[cached_blocks_] = next_key(root, tokens());
  }
}

void SequenceMemory::checkpoint_all_and_copy(const Hash128& root) noexcept {
  if (states_.in_use() || pool_->available() < tables_.size()) return;
  checkpoint_all(root);
  for (Table& table : tables_) {
    if (!must_copy_tail(table, 1)) continue;
    std::byte*& tail = table.pages[size_ / page_tokens];
    pool_->release(std::exchange(tail, copy_of(tail)));
  }
}

void SequenceMemory::checkpoint_all(const Hash128& root) noexcept {
  checkpoint(root);
  if (const std::size_t blocks = states_.base_position() / page_tokens; blocks != 0) {
    states_.cache_base(parent_key(root, blocks - 1, 0), block_of(tokens(), blocks - 1));
  }
  if (!states_.in_use() && size_ % page_tokens != 0) {
    cache_block(root, block_of(tokens(), cached_blocks_));
  }
}

}  // namespace drywood::kv
