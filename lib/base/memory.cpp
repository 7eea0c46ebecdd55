#include "base/memory.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include "base/checked.hpp"

namespace drywood {

std::size_t system_page_size() noexcept { return static_cast<std::size_t>(sysconf(_SC_PAGESIZE)); }

Buffer::Buffer(std::size_t size) : size_(size) {
  const std::size_t page = system_page_size();
  const std::size_t total = checked_add(size, 2 * page - 1) / page * page;
  void* start = mmap(nullptr, total, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) {
    fail(ErrorCode::out_of_memory, "the system refused to reserve {} bytes of memory", size);
  }
  mapping_ = {static_cast<std::byte*>(start), Unmap{total}};
  // Sanitizers do not see into a mapping, so the buffer ends at an inaccessible page instead.
  std::byte* fence = mapping_.get() + total - page;
  mprotect(fence, page, PROT_NONE);
  data_ = fence - round_up(size, cache_line);
}

void Buffer::prefer_huge_pages() const noexcept {
#ifdef MADV_HUGEPAGE
  constexpr std::size_t lead = std::size_t{4} << 20;
  if (size_ > lead) madvise(mapping_.get() + lead, size_ - lead, MADV_HUGEPAGE);
#endif
}

void Buffer::Unmap::operator()(std::byte* start) const noexcept { munmap(start, size); }

}  // namespace drywood
