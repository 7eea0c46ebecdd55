// How the CPU backend shares out the weights or pages of one operation.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>

#include "base/checked.hpp"
#include "base/thread_pool.hpp"

namespace drywood {

/// Units of work.
struct Range {
  std::size_t first;
  std::size_t end;

  std::size_t size() const { return end - first; }
};

/// A parallel loop with work stealing: calls `body(range, other, worker)` over `count` units of
/// work, fewer than 2^32. Each thread first walks through its own contiguous share, so that what it
/// prefetches is what it needs next. It then steals from the far ends of the other shares, so that
/// all threads finish together. If `paired`, it walks both halves of a share at once, and `other`
/// is as long as `range` or one shorter; otherwise `other` is empty.
template <class Body>
void for_range_pairs(Executor& executor, std::size_t count, bool paired,
                     const Body& body) noexcept {
  struct alignas(64) Share {
    std::uint64_t left;  ///< The steps left: the first in the low half, the end in the high.
  };
  std::array<Share, 64> shares;
  const std::size_t threads = std::min(count, executor.concurrency());
  const std::size_t used = std::min(threads, shares.size());
  const auto start = [&](std::size_t share) { return count * share / used; };
  const auto steps = [&](std::size_t share) {
    return ceil_div(start(share + 1) - start(share), paired ? 2 : 1);
  };
  for (std::size_t i = 0; i < used; ++i) shares[i].left = std::uint64_t{steps(i)} << 32;
  parallel_for(executor, threads, [&](std::size_t own, std::size_t worker) {
    for (std::size_t i = 0; i < used; ++i) {
      const std::size_t share = (own + i) % used;
      const std::atomic_ref left(shares[share].left);
      for (std::uint64_t seen = left.load(std::memory_order_relaxed);;) {
        const auto first = static_cast<std::size_t>(seen & 0xFFFFFFFF);
        const auto end = static_cast<std::size_t>(seen >> 32);
        if (first == end) break;
        const std::size_t taken = used == 1 ? end - first : (end - first + 2) / 3;
        const std::uint64_t next = i == 0 ? seen + taken : seen - (std::uint64_t{taken} << 32);
        if (!left.compare_exchange_weak(seen, next, std::memory_order_relaxed)) continue;
        const std::size_t at = start(share) + (i == 0 ? first : end - taken);
        const auto other = [&](std::size_t unit) {
          return std::min(unit + steps(share), start(share + 1));
        };
        body(Range{at, at + taken}, Range{other(at), other(at + taken)}, worker);
        seen = left.load(std::memory_order_relaxed);
      }
    }
  });
}

/// The same without pairing: calls `body(first, end, worker)`.
template <class Body>
void for_ranges(Executor& executor, std::size_t count, const Body& body) noexcept {
  for_range_pairs(executor, count, false, [&](Range range, Range /*other*/, std::size_t worker) {
    body(range.first, range.end, worker);
  });
}

/// The rows of a product, cut into bands of `size`.
struct Bands {
  std::size_t rows;
  std::size_t size;

  std::size_t count() const { return ceil_div(rows, size); }
  Range operator[](std::size_t band) const {
    return {band * size, std::min(rows, (band + 1) * size)};
  }
};

/// Calls `body(rows, range, other, worker)` over `count` units of work for each band. The bands
/// follow each other, so a thread keeps to few of them and their rows stay in its cache. Only a
/// single band may be `paired`.
template <class Body>
void for_blocks(Executor& executor, Bands bands, std::size_t count, bool paired,
                const Body& body) noexcept {
  const auto split = [&](Range range, Range other, std::size_t worker) {
    for (std::size_t band = range.first / count; band * count < range.end; ++band) {
      const std::size_t start = band * count;
      const Range own{std::max(range.first, start) - start, std::min(range.end - start, count)};
      body(bands[band], own, paired ? other : Range{}, worker);
    }
  };
  for_range_pairs(executor, bands.count() * count, paired, split);
}

}  // namespace drywood
