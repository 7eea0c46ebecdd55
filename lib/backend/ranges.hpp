// How the CPU backend shares out the weights or pages of one operation.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "base/thread_pool.hpp"

namespace drywood {

/// Calls `body(first, end, worker)` over `count` units of work, fewer than 2^32. Each thread walks
/// through a share of its own, so that what it prefetches is what it needs next, and then takes
/// from the far ends of the others' shares, so that the threads end together.
template <class Body>
void for_ranges(Executor& executor, std::size_t count, const Body& body) noexcept {
  struct alignas(64) Share {
    std::uint64_t left;  ///< The first unit, and the end in the upper half.
  };
  std::array<Share, 64> shares;
  const std::size_t used = std::min({count, executor.concurrency(), shares.size()});
  for (std::uint64_t i = 0; i < used; ++i) {
    shares[i].left = count * i / used | count * (i + 1) / used << 32;
  }
  const std::size_t threads = std::min(count, executor.concurrency());
  parallel_for(executor, threads, [&](std::size_t own, std::size_t worker) {
    for (std::size_t i = 0; i < used; ++i) {
      const std::atomic_ref left(shares[(own + i) % used].left);
      for (std::uint64_t seen = left.load(std::memory_order_relaxed);;) {
        const std::uint64_t first = seen & 0xFFFFFFFF;
        const std::uint64_t end = seen >> 32;
        if (first == end) break;
        const std::uint64_t taken = used == 1 ? end - first : (end - first + 2) / 3;
        const std::uint64_t next = i == 0 ? seen + taken : seen - (taken << 32);
        if (!left.compare_exchange_weak(seen, next, std::memory_order_relaxed)) continue;
        const auto start = static_cast<std::size_t>(i == 0 ? first : end - taken);
        body(start, start + static_cast<std::size_t>(taken), worker);
        seen = left.load(std::memory_order_relaxed);
      }
    }
  });
}

}  // namespace drywood
