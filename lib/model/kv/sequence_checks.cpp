// The checksums of a sequence's memory.
#include <algorithm>

#include "base/checked.hpp"
#include "kv/sequence_memory.hpp"

namespace drywood::kv {

void SequenceMemory::seal(std::size_t position) noexcept {
  states_.seal();
  for (const Table& table : tables_) {
    const std::size_t first = std::max(table.first, position / page_tokens);
    for (std::size_t block = first; block < size_ / page_tokens; ++block) {
      pool_->seal(table.pages[block]);
    }
  }
}

bool SequenceMemory::intact() const noexcept {
  return states_.intact() && std::ranges::all_of(tables_, [&](const Table& table) {
           return std::all_of(table.pages + table.first, table.pages + blocks_,
                              [&](const std::byte* page) { return pool_->intact(page); });
         });
}

bool SequenceMemory::tail_intact() const noexcept {
  return size_ % page_tokens == 0 || std::ranges::all_of(tables_, [&](const Table& table) {
           return pool_->intact(table.pages[size_ / page_tokens]);
         });
}

bool SequenceMemory::expired_intact() const noexcept {
  for (std::size_t group = 0; group < tables_.size(); ++group) {
    for (std::size_t block = tables_[group].first; block < first_kept_block(group); ++block) {
      if (!pool_->intact(tables_[group].pages[block])) return false;
    }
  }
  return true;
}

Integrity SequenceMemory::check_sources(const Hash128& root, std::size_t first,
                                        std::size_t end) const noexcept {
  Integrity worst = states_.intact() ? Integrity::intact : Integrity::damaged;
  for (std::size_t group = 0; group < tables_.size(); ++group) {
    worst = std::max(worst, check_blocks(root, group, first, ceil_div(end, page_tokens)));
  }
  return worst;
}

Integrity SequenceMemory::check_past_sources(const Hash128& root, std::size_t first,
                                             std::size_t end) const noexcept {
  Integrity worst = Integrity::intact;
  for (std::size_t group = 0; group < tables_.size(); ++group) {
    worst = std::max(worst, check_blocks(root, group, first, groups().first_block(group, end)));
  }
  return worst;
}

// Checks a group's pages from the first one that the token at `position` reads up to `end_block`.
Integrity SequenceMemory::check_blocks(const Hash128& root, std::size_t group, std::size_t position,
                                       std::size_t end_block) const noexcept {
  const Table& table = tables_[group];
  Integrity result = Integrity::intact;
  for (std::size_t block = groups().first_block(group, position); block < end_block; ++block) {
    const std::byte* page = block >= table.first ? table.pages[block]
                                                 : pool_->find(parent_key(root, block, group),
                                                               block_of(tokens(), block));
    if (page == nullptr) {
      result = Integrity::evicted;
    } else if (!pool_->intact(page)) {
      return Integrity::damaged;
    }
  }
  return result;
}

}  // namespace drywood::kv
