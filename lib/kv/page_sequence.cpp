#include "kv/page_sequence.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/checked.hpp"

namespace drywood::kv {

// The arrays are left uninitialised, so that a long context costs memory only as it fills.
PageSequence::PageSequence(PagePool& pool, std::size_t context)
    : pool_(&pool),
      context_(context),
      tokens_(new Token[context]),
      pages_(new std::byte*[ceil_div(context, page_tokens)]) {}

PageSequence::PageSequence(PageSequence&& other) noexcept : pool_(other.pool_), context_(0) {
  *this = std::move(other);
}

PageSequence& PageSequence::operator=(PageSequence&& other) noexcept {
  if (this == &other) return *this;
  truncate(0);
  pool_ = other.pool_;
  context_ = std::exchange(other.context_, 0);
  tokens_ = std::move(other.tokens_);
  pages_ = std::move(other.pages_);
  size_ = std::exchange(other.size_, 0);
  held_ = std::exchange(other.held_, 0);
  published_ = std::exchange(other.published_, 0);
  return *this;
}

PageSequence::~PageSequence() { truncate(0); }

bool PageSequence::must_copy_tail(std::size_t more) const noexcept {
  return more != 0 && size_ % page_tokens != 0 && !pool_->writable(pages_[size_ / page_tokens]);
}

std::size_t PageSequence::pages_needed(std::size_t more) const noexcept {
  const std::size_t total = std::max(held_, ceil_div(size_ + more, page_tokens));
  return total - held_ + (must_copy_tail(more) ? 1 : 0);
}

void PageSequence::reserve(std::size_t more) {
  if (more > context_ - size_) {
    fail(ErrorCode::context_full,
         "{} more tokens after {} do not fit the context of {}; shorten the input or raise the "
         "context",
         more, size_, context_);
  }
  if (const std::size_t needed = pages_needed(more); needed > pool_->available()) {
    fail(ErrorCode::out_of_memory,
         "the KV cache needs {} more pages but has {} of {} left; end other sequences or raise its "
         "memory budget",
         needed, pool_->available(), pool_->capacity());
  }
  if (must_copy_tail(more)) {
    std::byte*& tail = pages_[size_ / page_tokens];
    std::byte* copy = pool_->take();
    std::memcpy(copy, tail, pool_->page_bytes());
    pool_->release(std::exchange(tail, copy));
  }
  while (held_ * page_tokens < size_ + more) pages_[held_++] = pool_->take();
}

void PageSequence::commit(std::span<const Token> tokens) noexcept {
  std::copy(tokens.begin(), tokens.end(), tokens_.get() + size_);
  size_ += tokens.size();
}

std::size_t PageSequence::truncate(std::size_t size) noexcept {
  size_ = std::min(size_, size);
  published_ = std::min(published_, size_ / page_tokens);
  // From the end, so that the tail is evicted first: a page is no use without those before it.
  while (held_ > ceil_div(size_, page_tokens)) pool_->release(pages_[--held_]);
  return size_;
}

PageSequence PageSequence::fork() const {
  PageSequence copy(*pool_, context_);
  copy.commit(tokens());
  copy.published_ = published_;
  for (; copy.held_ * page_tokens < size_; ++copy.held_) {
    copy.pages_[copy.held_] = pages_[copy.held_];
    pool_->hold(pages_[copy.held_]);
  }
  return copy;
}

Hash128 PageSequence::last_key(const Hash128& root) const noexcept {
  return published_ == 0 ? root : pool_->index_.key(pool_->number(pages_[published_ - 1]));
}

Hash128 PageSequence::next_key(const Hash128& root, std::span<const Token> wanted) const noexcept {
  return page_key(last_key(root), wanted.subspan(published_ * page_tokens, page_tokens));
}

// Puts a page that we hold after the published ones, in place of any tail.
void PageSequence::append_cached(std::byte* page, std::span<const Token> tokens) noexcept {
  truncate(published_ * page_tokens);
  pages_[held_++] = page;
  commit(tokens);
}

std::size_t PageSequence::reuse(const Hash128& root, std::span<const Token> wanted) noexcept {
  wanted = wanted.first(std::min(wanted.size(), context_));
  for (publish(root);; ++published_) {
    const std::size_t start = published_ * page_tokens;
    const auto next = wanted.subspan(start, std::min(page_tokens, wanted.size() - start));
    const PrefixIndex::Match match = pool_->index_.find_longest(last_key(root), next);
    if (start + match.tokens <= size_) return size_;
    std::byte* cached = pool_->address(match.page);
    pool_->hold(cached);
    if (match.tokens == page_tokens) {
      append_cached(cached, next);
      continue;
    }
    // Copying now rather than at the first write means that a sequence never needs more pages than
    // its tokens fill, which the scheduler's guarantee of progress rests on.
    if (pool_->available() != 0) {
      std::byte* copy = pool_->take();
      std::memcpy(copy, cached, pool_->page_bytes());
      append_cached(copy, next.first(match.tokens));
    }
    pool_->release(cached);
    return size_;
  }
}

// Keys the page after the published ones by its first `count` tokens.
void PageSequence::publish_page(const Hash128& root, std::size_t count) noexcept {
  const Hash128 parent = last_key(root);
  const auto content = tokens().subspan(published_ * page_tokens, count);
  std::byte*& page = pages_[published_];
  if (const auto twin = pool_->index_.find(parent, content)) {
    pool_->hold(pool_->address(*twin));
    pool_->release(std::exchange(page, pool_->address(*twin)));
    return;
  }
  const std::size_t number = pool_->number(page);
  if (pool_->index_.contains(number)) {
    if (count < page_tokens) return;
    pool_->index_.erase(number);  // A shorter fork keyed it by its first tokens only.
  }
  pool_->index_.insert(number, parent, content);
}

void PageSequence::publish(const Hash128& root) noexcept {
  for (; published_ < size_ / page_tokens; ++published_) publish_page(root, page_tokens);
}

void PageSequence::publish_all(const Hash128& root) noexcept {
  publish(root);
  if (size_ % page_tokens != 0) publish_page(root, size_ % page_tokens);
}

}  // namespace drywood::kv
