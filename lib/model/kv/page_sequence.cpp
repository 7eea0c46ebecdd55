#include "kv/page_sequence.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/checked.hpp"

namespace drywood::kv {

// Tokens and tables are left uninitialised, so that a long context costs memory only as it fills.
PageSequence::PageSequence(PagePool& pool, std::size_t context)
    : pool_(&pool),
      context_(context),
      tokens_(new Token[context]),
      keys_(new Hash128[context / page_tokens]),
      addresses_(new std::byte*[checked_mul(pool.groups().size(), ceil_div(context, page_tokens))]),
      tables_(pool.groups().size()) {
  for (std::size_t group = 0; group < tables_.size(); ++group) {
    tables_[group].pages = addresses_.get() + group * tables().stride;
  }
}

PageSequence::PageSequence(PageSequence&& other) noexcept : pool_(other.pool_), context_(0) {
  *this = std::move(other);
}

PageSequence& PageSequence::operator=(PageSequence&& other) noexcept {
  if (this == &other) return *this;
  truncate(0);
  pool_ = other.pool_;
  context_ = std::exchange(other.context_, 0);
  tokens_ = std::move(other.tokens_);
  keys_ = std::move(other.keys_);
  addresses_ = std::move(other.addresses_);
  tables_ = std::exchange(other.tables_, {});
  size_ = std::exchange(other.size_, 0);
  blocks_ = std::exchange(other.blocks_, 0);
  published_ = std::exchange(other.published_, 0);
  return *this;
}

PageSequence::~PageSequence() { truncate(0); }

PageTables PageSequence::tables() const noexcept {
  return {addresses_.get(), ceil_div(context_, page_tokens)};
}

std::size_t PageSequence::earliest() const noexcept {
  std::size_t position = 0;
  for (std::size_t group = 0; group < tables_.size(); ++group) {
    if (const std::size_t first = tables_[group].first; first != 0) {
      position = std::max(position, first * page_tokens + groups().window(group) - 1);
    }
  }
  return position;
}

std::size_t PageSequence::filled_blocks() const noexcept { return ceil_div(size_, page_tokens); }

std::size_t PageSequence::pages_held() const noexcept {
  std::size_t held = 0;
  for (const Table& table : tables_) held += blocks_ - table.first - table.repeats;
  return held;
}

bool PageSequence::must_copy_tail(const Table& table, std::size_t more) const noexcept {
  return more != 0 && size_ % page_tokens != 0 &&
         !pool_->writable(table.pages[size_ / page_tokens]);
}

std::size_t PageSequence::new_pages(std::size_t group, std::size_t more,
                                    std::size_t step) const noexcept {
  const std::size_t filled = filled_blocks();
  const std::size_t added = ceil_div(size_ + more, page_tokens) - filled;
  return std::max(filled + groups().live_blocks(group, added, step), blocks_) - blocks_;
}

std::size_t PageSequence::pages_needed(std::size_t more, std::size_t step) const noexcept {
  std::size_t needed = 0;
  for (std::size_t group = 0; group < tables_.size(); ++group) {
    needed += new_pages(group, more, step) + (must_copy_tail(tables_[group], more) ? 1 : 0);
  }
  return needed;
}

std::size_t PageSequence::growth(std::size_t more, std::size_t step) const noexcept {
  const std::size_t end = ceil_div(size_ + more, page_tokens);
  std::size_t pages = 0;
  for (std::size_t group = 0; group < tables_.size(); ++group) {
    const std::size_t first = tables_[group].first;
    pages += std::max(first + groups().live_blocks(group, end - first, step), blocks_) - blocks_;
  }
  return pages;
}

std::byte* PageSequence::copy_of(const std::byte* page) noexcept {
  std::byte* copy = pool_->take();
  std::memcpy(copy, page, pool_->page_bytes());
  return copy;
}

void PageSequence::check_context(std::size_t more) const {
  if (more > context_ - size_) {
    fail(ErrorCode::context_full,
         "{} more tokens after {} do not fit the context of {}; shorten the input", more, size_,
         context_);
  }
}

void PageSequence::check_available(std::size_t needed) const {
  if (needed > pool_->available()) {
    fail(ErrorCode::out_of_memory,
         "the KV cache needs {} more pages but has {} of {} left; end other sequences or raise its "
         "memory budget",
         needed, pool_->available(), pool_->capacity());
  }
}

void PageSequence::assign(std::span<const Token> tokens, std::span<const std::size_t> first_blocks,
                          std::span<const std::byte> bytes) {
  check_context(tokens.size());
  check_available(bytes.size() / pool_->page_bytes());
  commit(tokens);
  blocks_ = filled_blocks();
  for (std::size_t group = 0; group < tables_.size(); ++group) {
    Table& table = tables_[group];
    table.first = first_blocks[group];
    std::fill_n(table.pages, table.first, nullptr);
    for (std::size_t block = table.first; block < blocks_; ++block) {
      table.pages[block] = copy_of(bytes.data());
      bytes = bytes.subspan(pool_->page_bytes());
    }
  }
}

void PageSequence::reserve(std::size_t more, std::size_t step) {
  check_context(more);
  check_available(pages_needed(more, step));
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

void PageSequence::commit(std::span<const Token> tokens) noexcept {
  for (Table& table : tables_) {
    if (table.repeats == 0) continue;
    // The first new blocks have been written over, so all before them are out of reach too.
    release_before(table, filled_blocks());
    for (; table.repeats > 0; --table.repeats) table.pages[table.first++] = nullptr;
  }
  std::copy(tokens.begin(), tokens.end(), tokens_.get() + size_);
  size_ += tokens.size();
}

// `block` may lie past the table's end, for a sequence that is about to leap there.
void PageSequence::release_before(Table& table, std::size_t block) noexcept {
  for (; table.first < block; ++table.first) {
    if (table.first < blocks_) pool_->release(table.pages[table.first]);
    table.pages[table.first] = nullptr;
  }
}

// From the end, so that the tail is evicted first: a page is no use without those before it.
void PageSequence::release_from(std::size_t block) noexcept {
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

void PageSequence::seal(std::size_t position) noexcept {
  for (const Table& table : tables_) {
    const std::size_t first = std::max(table.first, position / page_tokens);
    for (std::size_t block = first; block < size_ / page_tokens; ++block) {
      pool_->seal(table.pages[block]);
    }
  }
}

bool PageSequence::intact() const noexcept {
  return std::ranges::all_of(tables_, [&](const Table& table) {
    return std::all_of(table.pages + table.first, table.pages + blocks_,
                       [&](const std::byte* page) { return pool_->intact(page); });
  });
}

void PageSequence::slide() noexcept {
  const std::size_t position = size_ - std::min(size_, undo_tokens);
  for (std::size_t group = 0; group < tables_.size(); ++group) {
    release_before(tables_[group], groups().first_block(group, position));
  }
}

std::size_t PageSequence::truncate(std::size_t size) noexcept {
  size_ = std::min(size_, size);
  for (std::size_t group = 0; group < tables_.size(); ++group) {
    // Any shorter run would lack that page or an earlier one.
    if (groups().first_block(group, size_) < tables_[group].first) size_ = 0;
  }
  published_ = std::min(published_, size_ / page_tokens);
  release_from(filled_blocks());
  return size_;
}

PageSequence PageSequence::fork() const {
  PageSequence copy(*pool_, context_);
  copy.commit(tokens());
  copy.blocks_ = filled_blocks();
  copy.published_ = published_;
  std::copy_n(keys_.get(), published_, copy.keys_.get());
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

}  // namespace drywood::kv
