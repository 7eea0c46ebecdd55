#include "kv/page_pool.hpp"

#include <cstring>
#include <utility>

#include "base/checked.hpp"
#include "os/process.hpp"

namespace drywood::kv {

PagePool::PagePool(std::size_t page_bytes, std::size_t pages, PageGroups groups, StateLayout states)
    : groups_(std::move(groups)),
      state_layout_(std::move(states)),
      page_bytes_(page_bytes),
      capacity_(pages),
      pages_(checked_mul(page_bytes, pages)),
      states_(checked_mul(sizeof(State), pages)),
      index_(pages) {
  pages_.prefer_huge_pages();
}

std::byte* PagePool::take() noexcept {
  auto* const states = states_.as<State>();
  State* taken = nullptr;
  if (free_ != nullptr) {
    taken = std::exchange(free_, free_->newer);
  } else if (trimmed_ != nullptr) {
    taken = std::exchange(trimmed_, trimmed_->newer);
    --trimmed_count_;
  } else if (touched_ < capacity_) {
    taken = states + touched_++;
  } else {
    taken = &evict_oldest();
  }
  taken->holders = 1;
  taken->sealed = false;
  ++used_;
  return address(static_cast<std::size_t>(taken - states));
}

PagePool::State& PagePool::evict_oldest() noexcept {
  State& evicted = *oldest_;
  remove_from_cached(evicted);
  index_.erase(static_cast<std::size_t>(&evicted - states_.as<State>()));
  evicted.sealed = false;
  return evicted;
}

void PagePool::trim(std::size_t kept) noexcept {
  for (; touched_ - used_ - trimmed_count_ > kept; ++trimmed_count_) {
    State& page = free_ != nullptr ? *std::exchange(free_, free_->newer) : evict_oldest();
    page.newer = std::exchange(trimmed_, &page);
    // The system frees only whole memory pages, so discard those that lie entirely inside this one.
    std::byte* const start = address(static_cast<std::size_t>(&page - states_.as<State>()));
    const std::size_t unit = os::page_size();
    const std::size_t lead = (unit - reinterpret_cast<std::uintptr_t>(start) % unit) % unit;
    if (page_bytes_ >= lead + unit) {
      os::discard_pages(start + lead, (page_bytes_ - lead) / unit * unit);
    }
  }
}

void PagePool::hold(const std::byte* page) noexcept {
  State& held = state(page);
  if (held.holders++ != 0) return;
  remove_from_cached(held);
  ++used_;
}

void PagePool::release(const std::byte* page) noexcept {
  State& released = state(page);
  if (--released.holders != 0) return;
  --used_;
  if (index_.contains(number(page))) {
    released.older = newest_;
    released.newer = nullptr;
    (newest_ != nullptr ? newest_->newer : oldest_) = &released;
    newest_ = &released;
  } else {
    set_free(released);
  }
}

void PagePool::set_free(State& page) noexcept {
  page.sealed = false;
  page.newer = std::exchange(free_, &page);
}

void PagePool::seal(const std::byte* page) noexcept {
  State& own = state(page);
  if (!std::exchange(own.sealed, true)) own.checksum = hash64({page, page_bytes_});
}

std::optional<std::uint64_t> PagePool::checksum(const std::byte* page) const noexcept {
  const State& own = state(page);
  return own.sealed ? std::optional(own.checksum) : std::nullopt;
}

bool PagePool::intact(const std::byte* page) const noexcept {
  const State& own = state(page);
  return !own.sealed || own.checksum == hash64({page, page_bytes_});
}

const std::byte* PagePool::find(const Hash128& parent,
                                std::span<const Token> tokens) const noexcept {
  const auto page = index_.find(parent, tokens);
  return page ? address(*page) : nullptr;
}

bool PagePool::adopt(const Hash128& parent, std::span<const Token> tokens,
                     std::span<const std::byte> bytes) noexcept {
  if (available() == 0 || index_.find(parent, tokens)) return false;
  std::byte* const page = take();
  std::memcpy(page, bytes.data(), page_bytes_);
  seal(page);
  index_.insert(number(page), parent, tokens);
  release(page);
  return true;
}

void PagePool::purge() noexcept {
  for (std::size_t page = 0; page < touched_; ++page) {
    if (index_.contains(page)) index_.erase(page);
  }
  while (State* cached = oldest_) {
    remove_from_cached(*cached);
    set_free(*cached);
  }
  ++purges_;
}

bool PagePool::writable(const std::byte* page) const noexcept {
  return state(page).holders == 1 && !index_.contains(number(page));
}

void PagePool::remove_from_cached(State& cached) noexcept {
  (cached.older != nullptr ? cached.older->newer : oldest_) = cached.newer;
  (cached.newer != nullptr ? cached.newer->older : newest_) = cached.older;
}

}  // namespace drywood::kv
