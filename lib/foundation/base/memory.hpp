// Large zeroed buffers that cost memory only where they have been touched.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

namespace drywood {

constexpr std::size_t cache_line = 64;

/// Aligned to at least a cache line. Running past its end faults rather than hitting the heap.
class Buffer {
 public:
  Buffer() = default;
  /// Throws `out_of_memory`.
  explicit Buffer(std::size_t size);

  /// Asks for huge pages past the first few megabytes. Scattered reads get much faster, and the
  /// memory in use may grow by one such page.
  void prefer_huge_pages() const noexcept;

  std::byte* data() const noexcept { return data_; }
  std::size_t size() const noexcept { return size_; }
  std::span<std::byte> bytes() const noexcept { return {data_, size_}; }

  template <class T>
  T* as() const noexcept {
    return reinterpret_cast<T*>(data_);
  }

 private:
  struct Unmap {
    std::size_t size;
    void operator()(std::byte* start) const noexcept;
  };
  std::unique_ptr<std::byte, Unmap> mapping_{nullptr, Unmap{0}};
  std::byte* data_ = nullptr;
  std::size_t size_ = 0;
};

}  // namespace drywood
