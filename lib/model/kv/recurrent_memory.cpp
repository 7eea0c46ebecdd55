#include "kv/recurrent_memory.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/checked.hpp"

namespace drywood::kv {
namespace {

constexpr std::size_t nowhere = SIZE_MAX;

std::size_t base_for(std::size_t size) noexcept {
  return (size - std::min(size, undo_tokens)) / page_tokens * page_tokens;
}

}  // namespace

void StatePass::save(std::size_t position, std::byte* const* target) noexcept {
  if (position <= from || position > end) return;
  std::size_t at = save_count++;
  for (; at > 0 && saves[at - 1].rows > position - from; --at) saves[at] = saves[at - 1];
  saves[at] = {position - from, target};
}

RecurrentMemory::RecurrentMemory(PagePool& pool)
    : pool_(&pool), pages_(layout().sequence_pages() + max_checkpoints * layout().state_pages()) {
  logged_.fill(nowhere);
}

RecurrentMemory::Pages RecurrentMemory::state(std::size_t index) const noexcept {
  return Pages(pages_).subspan(index * layout().state_pages(), layout().state_pages());
}

RecurrentMemory::Pages RecurrentMemory::log_slot(std::size_t slot) const noexcept {
  const std::size_t size = layout().log_pages;
  return Pages(pages_).subspan(2 * layout().state_pages() + slot * size, size);
}

RecurrentMemory::Pages RecurrentMemory::planned(std::size_t index) const noexcept {
  const std::size_t size = layout().state_pages();
  return Pages(pages_).subspan(layout().sequence_pages() + index * size, size);
}

std::size_t RecurrentMemory::pages_held() const noexcept {
  return pages_.size() - static_cast<std::size_t>(std::ranges::count(pages_, nullptr));
}

// A page that only the cache shares costs nothing: its copy frees it for eviction.
std::size_t RecurrentMemory::pages_needed() const noexcept {
  const auto lacking = [&](const std::byte* page) {
    return page == nullptr || pool_->state(page).holders > 1;
  };
  return static_cast<std::size_t>(
      std::ranges::count_if(Pages(pages_).first(layout().sequence_pages()), lacking));
}

// The padding would otherwise carry the bytes of the page's last owner into stores.
std::byte* RecurrentMemory::take_for_state(std::size_t index) noexcept {
  std::byte* page = pool_->take();
  std::fill(page + layout().used_bytes[index], page + pool_->page_bytes(), std::byte{0});
  return page;
}

void RecurrentMemory::release(Pages pages) noexcept {
  for (std::byte*& page : pages) {
    if (page != nullptr) pool_->release(std::exchange(page, nullptr));
  }
}

void RecurrentMemory::reserve() noexcept {
  const Pages own = Pages(pages_).first(layout().sequence_pages());
  for (std::byte*& page : own) {
    if (page == nullptr || pool_->writable(page)) continue;
    // A copy would get a new checksum, which would hide any damage.
    damaged_ = damaged_ || !pool_->intact(page);
    if (pool_->available() == 0) {
      pool_->index_.erase(pool_->number(page));
      continue;
    }
    std::byte* copy = pool_->take();
    std::memcpy(copy, page, pool_->page_bytes());
    pool_->release(std::exchange(page, copy));
  }
  const std::size_t size = layout().state_pages();
  for (std::size_t i = 0; i < own.size(); ++i) {
    if (own[i] == nullptr) own[i] = i < 2 * size ? take_for_state(i % size) : pool_->take();
  }
}

void RecurrentMemory::plan_checkpoint(std::size_t position) noexcept {
  const auto free = std::ranges::find(planned_at_, 0);
  if (free == planned_at_.end() || std::ranges::count(planned_at_, position) != 0) return;
  const Pages pages = planned(static_cast<std::size_t>(free - planned_at_.begin()));
  if (pool_->available() < pages.size()) return;
  for (std::size_t i = 0; i < pages.size(); ++i) pages[i] = take_for_state(i);
  *free = position;
}

std::optional<StatePass> RecurrentMemory::catch_up(std::size_t size) noexcept {
  const std::size_t target = base_for(size);
  if (!in_use() || target <= base_at_) return std::nullopt;
  damaged_ = !intact();
  for (const std::byte* page : base()) pool_->unseal(page);
  StatePass pass = audit_pass(target, target);
  pass.save(target, base().data());
  base_at_ = nowhere;
  return pass;
}

// Gives a slot to each block from `from` to `end`, and spares those of the first `size` tokens.
// That makes at most two old blocks and two new ones. Lower slots are preferred, so that the last
// one is seldom touched.
void RecurrentMemory::assign_log(std::size_t size, std::size_t from, std::size_t end) noexcept {
  const auto within = [](std::size_t block, std::size_t low, std::size_t high) {
    return low / page_tokens <= block && block < ceil_div(high, page_tokens);
  };
  const auto is_spare = [&](std::size_t block) {
    return !within(block, base_at_, size) && !within(block, from, end);
  };
  for (std::size_t block = from / page_tokens; within(block, from, end); ++block) {
    if (std::ranges::count(logged_, block) == 0) *std::ranges::find_if(logged_, is_spare) = block;
  }
}

void RecurrentMemory::begin(std::size_t size, std::size_t certain, std::size_t end) noexcept {
  if (!in_use()) return;
  is_long_ = base_for(end) > size;
  stop_ = is_long_ ? base_for(end) : certain;
  log_from_ = is_long_ ? stop_ : size;
  assign_log(size, log_from_, end);
  if (latest_at_ < base_at_) latest_at_.reset();
  for (const std::byte* page : latest()) pool_->unseal(page);
}

StatePass RecurrentMemory::next_pass(std::size_t first, std::size_t end) noexcept {
  StatePass pass = audit_pass(first, end);
  if (latest_at_) {
    pass.from = *latest_at_;
    pass.pages = latest().data();
  }
  pass.log_from = log_from_;
  if (const std::size_t stop = std::min(stop_, end); stop > pass.from) {
    pass.save(stop, latest().data());
    latest_at_ = stop;
  }
  for (std::size_t i = 0; i < max_checkpoints; ++i) {
    if (planned_at_[i] > first) pass.save(planned_at_[i], planned(i).data());
  }
  return pass;
}

void RecurrentMemory::commit() noexcept {
  if (!std::exchange(is_long_, false)) return;
  damaged_ = !intact();  // The new base will get a checksum, whatever it was computed from.
  base_index_ = 1 - base_index_;
  former_base_at_ = std::exchange(base_at_, stop_);
  latest_at_.reset();
}

StatePass RecurrentMemory::audit_pass(std::size_t first, std::size_t end) const noexcept {
  const bool former = first < base_at_;
  const std::size_t from = former ? former_base_at_ : base_at_;
  return {this, from, first, end, from == 0 ? nullptr : (former ? latest() : base()).data()};
}

float* RecurrentMemory::log_row(const StateLayout::Layer& layer,
                                std::size_t position) const noexcept {
  const auto slot = std::ranges::find(logged_, position / page_tokens) - logged_.begin();
  const StatePlace& place = layer.log[position % page_tokens];
  return reinterpret_cast<float*>(log_slot(static_cast<std::size_t>(slot))[place.page] +
                                  place.offset);
}

bool RecurrentMemory::roll_back(std::size_t size) noexcept {
  if (!in_use()) return true;
  is_long_ = false;
  if (latest_at_ > size) latest_at_.reset();
  for (std::size_t i = 0; i < max_checkpoints; ++i) {
    if (planned_at_[i] <= size) continue;
    planned_at_[i] = 0;
    release(planned(i));
  }
  if (size != 0) return size >= base_at_;
  release(pages_);
  logged_.fill(nowhere);
  base_at_ = 0;
  damaged_ = false;
  return true;
}

void RecurrentMemory::share(const RecurrentMemory& other, std::size_t size) noexcept {
  if (!in_use()) return;
  const auto hold = [&](Pages from, Pages to) {
    std::ranges::copy(from, to.begin());
    for (const std::byte* page : to) pool_->hold(page);
  };
  base_at_ = other.base_at_;
  damaged_ = other.damaged_;
  if (base_at_ != 0) hold(other.base(), base());
  for (std::size_t slot = 0; slot < log_blocks; ++slot) {
    const std::size_t block = other.logged_[slot];
    if (block < base_at_ / page_tokens || block >= ceil_div(size, page_tokens)) continue;
    logged_[slot] = block;
    hold(other.log_slot(slot), log_slot(slot));
  }
}

bool RecurrentMemory::is_cached(const PagePool& pool, const Hash128& parent,
                                std::span<const Token> block) noexcept {
  for (std::size_t i = 0; i < pool.states().state_pages(); ++i) {
    if (pool.find(pool.state_key(parent, i), block) == nullptr) return false;
  }
  return true;
}

void RecurrentMemory::restore(const Hash128& parent, std::span<const Token> block,
                              std::size_t position) noexcept {
  if (!in_use()) return;
  const Pages pages = base();
  for (std::size_t i = 0; i < pages.size(); ++i) {
    std::byte* cached = pool_->address(*pool_->index_.find(pool_->state_key(parent, i), block));
    pool_->hold(cached);
    if (std::byte* own = std::exchange(pages[i], cached)) pool_->release(own);
  }
  base_at_ = position;
  latest_at_.reset();
  damaged_ = false;
}

void RecurrentMemory::enter_in_cache(Pages pages, const Hash128& parent,
                                     std::span<const Token> block) noexcept {
  for (std::size_t i = 0; i < pages.size() && !damaged_; ++i) {
    const Hash128 key = pool_->state_key(parent, i);
    if (pool_->index_.find(key, block)) continue;
    pool_->seal(pages[i]);
    pool_->index_.insert(pool_->number(pages[i]), key, block);
  }
}

void RecurrentMemory::cache_planned(const Hash128& parent, std::span<const Token> block,
                                    std::size_t position) noexcept {
  for (std::size_t i = 0; i < max_checkpoints; ++i) {
    if (planned_at_[i] != position) continue;
    enter_in_cache(planned(i), parent, block);
    release(planned(i));
    planned_at_[i] = 0;
  }
}

void RecurrentMemory::cache_base(const Hash128& parent, std::span<const Token> block) noexcept {
  enter_in_cache(base(), parent, block);
}

template <class Copy>
void RecurrentMemory::for_image_parts(std::size_t size, const Copy& copy) const {
  for (std::size_t i = 0; i < layout().state_pages() && base_at_ != 0; ++i) {
    copy(base()[i], layout().used_bytes[i]);
  }
  for (std::size_t position = base_at_; position < size; ++position) {
    for (const StateLayout::Layer& layer : layout().layers) {
      if (layer.log_bytes == 0) continue;
      copy(reinterpret_cast<std::byte*>(log_row(layer, position)), layer.log_bytes);
    }
  }
}

std::size_t RecurrentMemory::image_bytes(const StateLayout& layout, std::size_t base,
                                         std::size_t size) noexcept {
  std::size_t bytes = 0;
  for (const std::size_t used : layout.used_bytes) bytes += base != 0 ? used : 0;
  for (const StateLayout::Layer& layer : layout.layers) bytes += (size - base) * layer.log_bytes;
  return bytes;
}

void RecurrentMemory::write_image(std::vector<std::byte>& out, std::size_t size) const {
  for_image_parts(size, [&](const std::byte* part, std::size_t bytes) {
    out.insert(out.end(), part, part + bytes);
  });
}

void RecurrentMemory::read_image(std::span<const std::byte> bytes, std::size_t base,
                                 std::size_t size) noexcept {
  if (!in_use() || size == 0) return;
  reserve();
  base_at_ = base;
  assign_log(base, base, size);
  for_image_parts(size, [&](std::byte* part, std::size_t count) {
    std::memcpy(part, bytes.data(), count);
    bytes = bytes.subspan(count);
  });
}

void RecurrentMemory::seal() noexcept {
  if (base_at_ == 0) return;
  for (const std::byte* page : base()) pool_->seal(page);
}

bool RecurrentMemory::intact() const noexcept {
  const auto matches = [&](const std::byte* page) { return pool_->intact(page); };
  return !damaged_ && (base_at_ == 0 || std::ranges::all_of(base(), matches));
}

}  // namespace drywood::kv
