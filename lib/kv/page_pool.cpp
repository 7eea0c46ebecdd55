#include "kv/page_pool.hpp"

#include <utility>

#include "base/checked.hpp"

namespace drywood::kv {

PagePool::PagePool(std::size_t page_bytes, std::size_t pages, PageGroups groups)
    : groups_(std::move(groups)),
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
    taken = free_;
    free_ = taken->newer;
  } else if (touched_ < capacity_) {
    taken = states + touched_++;
  } else {
    taken = oldest_;
    remove_from_cached(*taken);
    index_.erase(static_cast<std::size_t>(taken - states));
  }
  taken->holders = 1;
  ++used_;
  return address(static_cast<std::size_t>(taken - states));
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
    released.newer = free_;
    free_ = &released;
  }
}

bool PagePool::writable(const std::byte* page) const noexcept {
  return state(page).holders == 1 && !index_.contains(number(page));
}

void PagePool::remove_from_cached(State& cached) noexcept {
  (cached.older != nullptr ? cached.older->newer : oldest_) = cached.newer;
  (cached.newer != nullptr ? cached.newer->older : newest_) = cached.older;
}

}  // namespace drywood::kv
