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
      pages_(checked_mul(groups_ * (ceil_div(max_tokens, page_tokens) + 1), page_bytes_)) {}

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
  return true;
}

}  // namespace drywood::kv
