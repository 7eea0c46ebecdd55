#include "base/memory.hpp"

#include "base/checked.hpp"
#include "os/process.hpp"

namespace drywood {

Buffer::Buffer(std::size_t size) : size_(size) {
  const std::size_t page = os::page_size();
  const std::size_t total = checked_add(size, 2 * page - 1) / page * page;
  mapping_ = {os::reserve_pages(total), Unmap{total}};
  if (!mapping_) {
    fail(ErrorCode::out_of_memory, "the system refused to reserve {} bytes of memory", size);
  }
  // Sanitizers do not see into a mapping, so the buffer ends at an inaccessible page instead.
  std::byte* fence = mapping_.get() + total - page;
  os::forbid_pages(fence, page);
  data_ = fence - round_up(size, cache_line);
}

void Buffer::prefer_huge_pages() const noexcept {
  constexpr std::size_t lead = std::size_t{4} << 20;
  if (size_ > lead) os::prefer_huge_pages(mapping_.get() + lead, size_ - lead);
}

void Buffer::Unmap::operator()(std::byte* start) const noexcept { os::free_pages(start, size); }

}  // namespace drywood
