#include "kv/scratch_memory.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/checked.hpp"

namespace drywood::kv {

ScratchMemory::ScratchMemory(const PagePool& pool, std::size_t context, std::size_t max_tokens)
    : groups_(pool.groups().size()),
      page_bytes_(pool.page_bytes()),
      table_size_(ceil_div(context, page_tokens)),
      tables_(checked_mul(groups_ * sizeof(std::byte*), table_size_)),
      pages_(checked_mul(groups_ * (ceil_div(max_tokens, page_tokens) + 1), page_bytes_)),
      state_(checked_mul(pool.states().state_pages(), page_bytes_)) {
  for (std::size_t at = 0; at < state_.size(); at += page_bytes_) {
    state_pages_.push_back(state_.data() + at);
  }
}

std::size_t ScratchMemory::next_state(const SequenceMemory& memory, std::size_t first) noexcept {
  std::size_t next = SIZE_MAX;
  memory.states().for_each_state([&](std::size_t position, std::span<std::byte*> /*pages*/) {
    if (position > first) next = std::min(next, position);
  });
  return next;
}

StatePass ScratchMemory::prepare_states(const SequenceMemory& memory, std::size_t first,
                                        std::size_t end, bool continues) noexcept {
  StatePass pass = memory.states().audit_pass(first, end);
  if (continues) {
    pass.from = first;
    pass.pages = state_pages_.data();
  }
  pass.save(end, state_pages_.data());
  pass.log_from = memory.states().base_position();
  pass.log_differs = &(log_differs_ = false);
  return pass;
}

PageTables ScratchMemory::prepare(const SequenceMemory& memory, std::size_t first,
                                  std::size_t end) noexcept {
  std::byte* copy = pages_.data();
  const std::size_t blocks = ceil_div(end, page_tokens);
  for (std::size_t group = 0; group < groups_; ++group) {
    std::byte** table = tables_.as<std::byte*>() + group * table_size_;
    std::copy_n(memory.tables()[group], blocks, table);
    for (std::size_t block = first / page_tokens; block < blocks; ++block) {
      std::memcpy(copy, table[block], page_bytes_);
      table[block] = std::exchange(copy, copy + page_bytes_);
    }
  }
  return tables();
}

bool ScratchMemory::matches(const SequenceMemory& memory, std::size_t first,
                            std::size_t end) const noexcept {
  for (std::size_t group = 0; group < groups_; ++group) {
    for (std::size_t block = first / page_tokens; block * page_tokens < end; ++block) {
      const std::byte* own = memory.tables()[group][block];
      if (std::memcmp(own, tables()[group][block], page_bytes_) != 0) return false;
    }
  }
  bool same = !log_differs_;
  memory.states().for_each_state([&](std::size_t position, std::span<std::byte*> pages) {
    for (std::size_t i = 0; same && position == end && i < pages.size(); ++i) {
      same = std::memcmp(pages[i], state_pages_[i], page_bytes_) == 0;
    }
  });
  return same;
}

}  // namespace drywood::kv
