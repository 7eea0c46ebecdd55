#include "support/allocator.hpp"

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdlib>
#include <new>

namespace {

using Alignment = std::align_val_t;

std::atomic<long> live_blocks;

// These are not inlined, or the compiler would warn that memory from new is passed to free.
[[gnu::noinline]] void* allocate(std::size_t size, [[maybe_unused]] Alignment to = {}) noexcept {
  if (drywood::test::allocation_fails()) return nullptr;
  size = std::max<std::size_t>(size, 1);
#ifdef _WIN32
  void* block = std::malloc(size);
#else
  void* block = nullptr;
  const std::size_t boundary = std::max(static_cast<std::size_t>(to), alignof(std::max_align_t));
  if (posix_memalign(&block, boundary, size) != 0) return nullptr;
#endif
  if (block != nullptr) ++live_blocks;
  return block;
}

[[gnu::noinline]] void deallocate(void* block) noexcept {
  if (block != nullptr) --live_blocks;
  std::free(block);
}

void* or_throw(void* block) { return block != nullptr ? block : throw std::bad_alloc(); }

}  // namespace

long drywood::test::live_allocations() noexcept { return live_blocks; }

void* operator new(std::size_t size) { return or_throw(allocate(size)); }
void* operator new[](std::size_t size) { return or_throw(allocate(size)); }
void* operator new(std::size_t size, const std::nothrow_t&) noexcept { return allocate(size); }
void* operator new[](std::size_t size, const std::nothrow_t&) noexcept { return allocate(size); }
void operator delete(void* block) noexcept { deallocate(block); }
void operator delete[](void* block) noexcept { deallocate(block); }
void operator delete(void* block, std::size_t) noexcept { deallocate(block); }
void operator delete[](void* block, std::size_t) noexcept { deallocate(block); }

// On Windows, free cannot release aligned blocks, so these keep their default definitions.
#ifndef _WIN32
void* operator new(std::size_t size, Alignment to) { return or_throw(allocate(size, to)); }
void operator delete(void* block, Alignment) noexcept { deallocate(block); }
void operator delete(void* block, std::size_t, Alignment) noexcept { deallocate(block); }
#endif
