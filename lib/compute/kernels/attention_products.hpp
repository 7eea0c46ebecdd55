// The two products of attention over one segment, for `Count` queries at once: scores from the
// keys, and the weighted sum of the values.
#pragma once

#include "kernels/elementwise.hpp"

namespace drywood::kernels {

/// Prefetches the next segment's blocks at the rate at which the current ones are read. Pages lie
/// far apart, so no hardware prefetcher finds them. Each time a cache line's worth of every current
/// block has been read, it fetches one line of every next block.
class BlockFetcher {
 public:
  DRYWOOD_ALWAYS_INLINE BlockFetcher(const BlockRun& next, std::size_t block_bytes,
                                     std::size_t present_blocks)
      : count_(next.count), end_(next.count > 0 ? block_bytes : 0), price_(present_blocks * 64) {
    for (std::size_t i = 0; i < count_; ++i) blocks_[i] = next[i];
  }

  DRYWOOD_ALWAYS_INLINE void after_reading(std::size_t bytes) {
    if (at_ >= end_) return;
    for (credit_ += bytes; credit_ >= price_; credit_ -= price_, at_ += 64) {
      DRYWOOD_UNROLL(1)
      for (std::size_t i = 0; i < count_; ++i) prefetch<Cache::l2>(blocks_[i] + at_);
    }
  }

 private:
  const std::byte* blocks_[segment_size / block_size];
  std::size_t count_;
  std::size_t end_;
  std::size_t price_;
  std::size_t at_ = 0;
  std::size_t credit_ = 0;
};

template <class Isa, std::size_t Count>
class Int8Products {
 public:
  using Floats = typename Isa::Floats;
  using Ints = typename Isa::Ints;
  static constexpr std::size_t tiles = Isa::tiles;

  explicit Int8Products(const AttentionTask& task) : block_{KvType::int8, task.block.head_size} {
    for (std::size_t q = 0; q < Count; ++q) {
      query_scales_[q] =
          Elementwise<Isa>::quantize_span(task.queries[q], block_.head_size, queries_[q]) *
          task.scale;
    }
    if constexpr (Isa::wide_runs) {
      for (std::size_t q = 0; q < Count; ++q) {
        std::int32_t start = 0;  // Cancels the bias that `load_octets` adds.
        for (std::size_t c = 0; c < block_.head_size; ++c) start -= 128 * queries_[q][c];
        std::memcpy(starts_[q], &start, sizeof start);
      }
    } else {
      for (std::size_t q = 0; q < Count; ++q) {
        for (std::size_t c = 0; c < block_.head_size; c += lanes) {
          Isa::widen_quads(queries_[q] + c, wide_queries_[q] + c);
        }
      }
    }
  }

  /// Computes q . k for the block at `at`, into `scores[q][first, first + block_size)`.
  DRYWOOD_NOINLINE void score(const std::byte* at, float (&scores)[Count][segment_size],
                              std::size_t first, BlockFetcher& ahead) const {
    const std::size_t size = block_.head_size;
    const auto* key_scales = reinterpret_cast<const float*>(at + block_.key_scales_at());
    for (std::size_t slot = 0; slot < block_size; slot += tiles * lanes) {
      const std::byte* keys = at + slot * size;
      Ints sums[Count][tiles];
      unrolled<Count, tiles>([&](std::size_t q, std::size_t t) {
        if constexpr (Isa::wide_runs) {
          sums[q][t] = Isa::begin_run(starts_[q]);
        } else {
          sums[q][t] = Ints{};
        }
      });
      std::size_t c = 0;
      do {
        ahead.after_reading(tiles * lanes * lanes);
        unrolled<1, lanes / quad>([&](std::size_t, std::size_t k) {
          add_quad(keys + (c + k * quad) * lanes, c + k * quad, sums);
        });
      } while ((c += lanes) < size);
      unrolled<Count, tiles>([&](std::size_t q, std::size_t t) {
        if constexpr (!Isa::wide_runs) sums[q][t] = Isa::end_words(sums[q][t]);
        Isa::store(scores[q] + first + slot + t * lanes,
                   Isa::to_floats(sums[q][t]) * Isa::load(key_scales + slot + t * lanes) *
                       Isa::splat(query_scales_[q]));
      });
    }
  }

  /// Takes the attention weights of query `q`, of which the first `seen` count. The values' scales
  /// are folded into them, and each block of them is then quantized like any activation.
  void weigh(std::size_t q, const BlockRun& blocks, const float* weights, std::size_t seen) {
    round_weights(blocks, block_.value_scales_at(), weights, seen, weights_[q], weight_scales_[q]);
  }

  /// Adds the values of block `index`, weighted, to `totals`.
  void mix(const std::byte* at, std::size_t index, std::size_t /*filled*/,
           float (&totals)[Count][max_head_size], BlockFetcher& ahead) const {
    const std::byte* values = at + block_.values_at();
    std::size_t c = 0;
    for (; c + tiles * lanes <= block_.head_size; c += tiles * lanes) {
      ahead.after_reading(tiles * lanes * block_size);
      mix_channels<tiles>(values + c * block_size, index, c, totals);
    }
    if (tiles > 1 && c < block_.head_size) {
      ahead.after_reading(lanes * block_size);
      mix_channels<1>(values + c * block_size, index, c, totals);
    }
  }

 private:
  static constexpr std::size_t most_blocks = segment_size / block_size;

  DRYWOOD_ALWAYS_INLINE void add_quad(const std::byte* keys, std::size_t channel,
                                      Ints (&sums)[Count][tiles]) const {
    unrolled<1, tiles>([&](std::size_t, std::size_t t) {
      const std::byte* at = keys + t * block_.head_size * lanes;
      if constexpr (Isa::wide_runs) {
        const auto key = Isa::load_octets(at);
        unrolled<Count, 1>([&](std::size_t q, std::size_t) {
          sums[q][t] = Isa::add_to_run(sums[q][t], key, queries_[q] + channel);
        });
      } else {
        unrolled<1, 2>([&](std::size_t, std::size_t half) {
          const auto key = Isa::load_words(at, half);
          unrolled<Count, 1>([&](std::size_t q, std::size_t) {
            sums[q][t] = Isa::dot_words(sums[q][t], key, wide_queries_[q] + channel + 2 * half);
          });
        });
      }
    });
  }

  DRYWOOD_NOINLINE static void round_weights(const BlockRun& blocks, std::size_t scales_at,
                                             const float* weights, std::size_t seen,
                                             std::int8_t* rounded, float* scales) {
    Floats folded[most_blocks][2];
    Floats highest[most_blocks];
    for (std::size_t b = 0; b < blocks.count; ++b) {
      const auto* value_scales = reinterpret_cast<const float*>(blocks[b] + scales_at);
      unrolled<1, 2>([&](std::size_t, std::size_t half) {
        const std::size_t first = b * block_size + half * lanes;
        Floats x = Isa::load(weights + first) * Isa::load(value_scales + half * lanes);
        if (first + lanes > seen) x = Isa::keep_first(x, seen - lesser(seen, first));
        folded[b][half] = x;
      });
      highest[b] = Isa::max(folded[b][0], folded[b][1]);
    }
    for (std::size_t b = blocks.count; b < most_blocks; ++b) highest[b] = Isa::splat(0);
    const Floats largest = Isa::largest_of_each(highest);
    const auto unless_zero = [&](Floats x) {
      return Isa::zero_where_below(x, largest, codec::smallest_magnitude);
    };
    alignas(64) float inverses[lanes];
    Isa::store(inverses, unless_zero(Isa::splat(127) / largest));
    Isa::store(scales, unless_zero(largest / Isa::splat(127)));
    for (std::size_t b = 0; b < blocks.count; ++b) {
      Isa::store_rounded(rounded + b * block_size, folded[b][0] * Isa::splat(inverses[b]));
      Isa::store_rounded(rounded + b * block_size + lanes, folded[b][1] * Isa::splat(inverses[b]));
    }
  }

  template <std::size_t Tiles>
  DRYWOOD_NOINLINE void mix_channels(const std::byte* values, std::size_t index, std::size_t first,
                                     float (&totals)[Count][max_head_size]) const {
    Ints sums[Count][Tiles];
    unrolled<Count, Tiles>([&](std::size_t q, std::size_t t) { sums[q][t] = Ints{}; });
    DRYWOOD_UNROLL(8)
    for (std::size_t slot = 0; slot < block_size; slot += quad) {
      typename Isa::Quads value[Tiles];
      unrolled<1, Tiles>([&](std::size_t, std::size_t t) {
        value[t] = Isa::load_quads(values + (t * block_size + slot) * lanes);
      });
      unrolled<Count, Tiles>([&](std::size_t q, std::size_t t) {
        sums[q][t] =
            Isa::dot_unsigned(sums[q][t], value[t], weights_[q] + index * block_size + slot);
      });
    }
    unrolled<Count, Tiles>([&](std::size_t q, std::size_t t) {
      float* total = totals[q] + first + t * lanes;
      Isa::store(total, Isa::fma(Isa::to_floats(sums[q][t]), Isa::splat(weight_scales_[q][index]),
                                 Isa::load(total)));
    });
  }

  alignas(64) std::int8_t queries_[Count][max_head_size];
  std::int16_t wide_queries_[Count][Isa::wide_runs ? 1 : max_head_size];
  std::int8_t weights_[Count][segment_size];
  float weight_scales_[Count][lanes];
  float query_scales_[Count];
  std::int16_t starts_[Count][2];
  KvBlock block_;
};

/// The same two products over f16 blocks, with float queries and weights.
template <class Isa, std::size_t Count>
class HalfProducts {
 public:
  using Floats = typename Isa::Floats;

  explicit HalfProducts(const AttentionTask& task)
      : block_{KvType::f16, task.block.head_size}, task_(task) {}

  void score(const std::byte* at, float (&scores)[Count][segment_size], std::size_t first,
             BlockFetcher& ahead) const {
    for (std::size_t slot = 0; slot < block_size; slot += lanes) {
      const auto* keys = reinterpret_cast<const std::uint16_t*>(at) + block_.key_index(slot, 0);
      Floats sums[Count];
      unrolled<Count, 1>([&](std::size_t q, std::size_t) { sums[q] = Isa::splat(0); });
      for (std::size_t c = 0; c < block_.head_size; ++c) {
        if (c % 16 == 0) ahead.after_reading(16 * lanes * sizeof *keys);
        const Floats key = Isa::load_halves(keys + c * lanes);
        unrolled<Count, 1>([&](std::size_t q, std::size_t) {
          sums[q] = Isa::fma(Isa::splat(task_.queries[q][c]), key, sums[q]);
        });
      }
      unrolled<Count, 1>([&](std::size_t q, std::size_t) {
        Isa::store(scores[q] + first + slot, sums[q] * Isa::splat(task_.scale));
      });
    }
  }

  void weigh(std::size_t q, const BlockRun& /*blocks*/, const float* weights,
             std::size_t /*seen*/) {
    weights_[q] = weights;
  }

  /// Of the `filled` slots, those that a query does not see have weight 0 and finite values, so
  /// they add nothing.
  void mix(const std::byte* at, std::size_t index, std::size_t filled,
           float (&totals)[Count][max_head_size], BlockFetcher& ahead) const {
    const auto* values = reinterpret_cast<const std::uint16_t*>(at + block_.values_at());
    for (std::size_t c = 0; c < block_.head_size; c += lanes) {
      ahead.after_reading(block_size * lanes * sizeof *values);
      Floats sums[Count];
      unrolled<Count, 1>([&](std::size_t q, std::size_t) { sums[q] = Isa::load(totals[q] + c); });
      for (std::size_t slot = 0; slot < filled; ++slot) {
        const Floats value = Isa::load_halves(values + block_.value_index(slot, c));
        unrolled<Count, 1>([&](std::size_t q, std::size_t) {
          sums[q] = Isa::fma(Isa::splat(weights_[q][index * block_size + slot]), value, sums[q]);
        });
      }
      unrolled<Count, 1>([&](std::size_t q, std::size_t) { Isa::store(totals[q] + c, sums[q]); });
    }
  }

 private:
  KvBlock block_;
  const AttentionTask& task_;
  const float* weights_[Count] = {};
};

}  // namespace drywood::kernels
