// Writing keys and values into pages, and attention straight over the page tables.
// Blocks and segments lie at fixed positions, so a result cannot depend on how rows were batched.
#pragma once

#include "kernels/elementwise.hpp"

namespace drywood::kernels {

using codec::block_size;
using codec::KvBlock;
using codec::max_head_size;
using codec::segment_size;

template <class Isa>
void to_halves(const float* in, std::size_t size, std::uint16_t* out) {
  for (std::size_t c = 0; c < size; c += lanes) {
    Isa::store_halves(out + c, Elementwise<Isa>::clamp(Isa::load(in + c), codec::largest_half));
  }
}

template <class Isa>
void write_key(const KvBlock& block, std::byte* at, std::size_t slot, const float* key) {
  const std::size_t size = block.head_size;
  if (block.type == KvType::f16) {
    std::uint16_t halves[max_head_size];
    to_halves<Isa>(key, size, halves);
    auto* keys = reinterpret_cast<std::uint16_t*>(at) + block.key_index(slot, 0);
    for (std::size_t c = 0; c < size; ++c) keys[c * lanes] = halves[c];
    return;
  }
  std::int8_t rounded[max_head_size];
  reinterpret_cast<float*>(at + block.key_scales_at())[slot] =
      Elementwise<Isa>::quantize_span(key, size, rounded);
  std::byte* keys = at + block.key_index(slot, 0);
  for (std::size_t c = 0; c < size; c += quad) std::memcpy(keys + c * lanes, rounded + c, quad);
}

template <class Isa>
void write_value(const KvBlock& block, std::byte* at, std::size_t slot, const float* value) {
  const std::size_t size = block.head_size;
  if (block.type == KvType::f16) {
    auto* values = reinterpret_cast<std::uint16_t*>(at + block.values_at());
    return to_halves<Isa>(value, size, values + block.value_index(slot, 0));
  }
  std::int8_t rounded[max_head_size];
  reinterpret_cast<float*>(at + block.value_scales_at())[slot] =
      Elementwise<Isa>::quantize_span(value, size, rounded);
  for (std::size_t first = 0; first < size; first += lanes) {
    auto* values =
        reinterpret_cast<std::int8_t*>(at + block.values_at()) + block.value_index(slot, first);
    for (std::size_t c = 0; c < lanes; ++c) values[c * quad] = rounded[first + c];
  }
}

/// The two products of attention over int8 blocks, for `Count` queries at once.
template <class Isa, std::size_t Count>
class Int8Products {
 public:
  using Floats = typename Isa::Floats;
  using Ints = typename Isa::Ints;

  explicit Int8Products(const AttentionTask& task) : block_{KvType::int8, task.block.head_size} {
    for (std::size_t q = 0; q < Count; ++q) {
      scales_[q] = Elementwise<Isa>::quantize_span(task.queries[q], block_.head_size, queries_[q]) *
                   task.scale;
    }
  }

  /// Scores for 16 positions from `slot`.
  void score(const std::byte* at, std::size_t slot, Floats (&scores)[Count]) const {
    const std::byte* keys = at + block_.key_index(slot, 0);
    Ints sums[Count] = {};
    for (std::size_t c = 0; c < block_.head_size; c += quad, keys += lanes * quad) {
      __builtin_prefetch(keys + block_.values_at(), 0, 2);  // The values are needed next.
      const auto key = Isa::load_quads(keys);
#pragma GCC unroll 4
      for (std::size_t q = 0; q < Count; ++q) {
        sums[q] = Isa::dot_signed(sums[q], key, queries_[q] + c, Isa::unit_scales());
      }
    }
    const Floats key_scales =
        Isa::load(reinterpret_cast<const float*>(at + block_.key_scales_at()) + slot);
#pragma GCC unroll 4
    for (std::size_t q = 0; q < Count; ++q) {
      scores[q] = Isa::to_floats(sums[q]) * key_scales * Isa::splat(scales_[q]);
    }
  }

  /// Adds a block's values, weighted, to `totals`. Only `seen[q]` of its slots count for a query.
  void mix(const std::byte* at, const float* const (&weights)[Count],
           const std::size_t (&seen)[Count], float (&totals)[Count][max_head_size]) const {
    const auto* value_scales = reinterpret_cast<const float*>(at + block_.value_scales_at());
    std::int8_t rounded[Count][block_size];
    float scales[Count];
    for (std::size_t q = 0; q < Count; ++q) {
      float folded[block_size];
      for (std::size_t i = 0; i < block_size; i += lanes) {
        Isa::store(folded + i, Isa::load(weights[q] + i) * Isa::load(value_scales + i));
      }
      for (std::size_t i = seen[q]; i < block_size; ++i) folded[i] = 0;
      scales[q] = Elementwise<Isa>::quantize_span(folded, block_size, rounded[q]);
    }
    const std::byte* values = at + block_.values_at();
    for (std::size_t c = 0; c < block_.head_size; c += lanes) {
      Ints sums[Count] = {};
#pragma GCC unroll 1
      for (std::size_t slot = 0; slot < block_size; slot += quad, values += lanes * quad) {
        const auto value = Isa::load_quads(values);
#pragma GCC unroll 4
        for (std::size_t q = 0; q < Count; ++q) {
          sums[q] = Isa::dot_unsigned(sums[q], value, rounded[q] + slot);
        }
      }
#pragma GCC unroll 4
      for (std::size_t q = 0; q < Count; ++q) {
        Isa::store(totals[q] + c, Isa::fma(Isa::to_floats(sums[q]), Isa::splat(scales[q]),
                                           Isa::load(totals[q] + c)));
      }
    }
  }

 private:
  KvBlock block_;
  float scales_[Count];
  std::int8_t queries_[Count][max_head_size];
};

/// The same over f16 blocks, with float queries and weights.
template <class Isa, std::size_t Count>
class HalfProducts {
 public:
  using Floats = typename Isa::Floats;

  explicit HalfProducts(const AttentionTask& task)
      : block_{KvType::f16, task.block.head_size}, task_(task) {}

  void score(const std::byte* at, std::size_t slot, Floats (&scores)[Count]) const {
    const auto* keys = reinterpret_cast<const std::uint16_t*>(at) + block_.key_index(slot, 0);
    Floats sums[Count] = {};
    for (std::size_t c = 0; c < block_.head_size; ++c) {
      const Floats key = Isa::load_halves(keys + c * lanes);
#pragma GCC unroll 4
      for (std::size_t q = 0; q < Count; ++q) {
        sums[q] = Isa::fma(Isa::splat(task_.queries[q][c]), key, sums[q]);
      }
    }
#pragma GCC unroll 4
    for (std::size_t q = 0; q < Count; ++q) scores[q] = sums[q] * Isa::splat(task_.scale);
  }

  /// Slots that a query does not see have weight 0 and finite values, so they add nothing.
  void mix(const std::byte* at, const float* const (&weights)[Count],
           const std::size_t (&seen)[Count], float (&totals)[Count][max_head_size]) const {
    const auto* values = reinterpret_cast<const std::uint16_t*>(at + block_.values_at());
    for (std::size_t c = 0; c < block_.head_size; c += lanes) {
      Floats sums[Count];
      for (std::size_t q = 0; q < Count; ++q) sums[q] = Isa::load(totals[q] + c);
      for (std::size_t slot = 0; slot < seen[Count - 1]; ++slot) {
        const Floats value = Isa::load_halves(values + block_.value_index(slot, c));
#pragma GCC unroll 4
        for (std::size_t q = 0; q < Count; ++q) {
          sums[q] = Isa::fma(Isa::splat(weights[q][slot]), value, sums[q]);
        }
      }
      for (std::size_t q = 0; q < Count; ++q) Isa::store(totals[q] + c, sums[q]);
    }
  }

 private:
  KvBlock block_;
  const AttentionTask& task_;
};

/// A softmax over some positions, before the division.
template <class Isa>
struct Softmax {
  using Floats = typename Isa::Floats;

  /// Turns the scores from `hidden` and below `seen` into weights, and the rest of the `size` into
  /// zeros.
  static Softmax of(float* scores, std::size_t hidden, std::size_t seen, std::size_t size) {
    if (hidden >= seen) hidden = seen = 0;
    for (std::size_t i = 0; i < hidden; ++i) scores[i] = scores[hidden];
    for (std::size_t i = seen; i % lanes != 0; ++i) scores[i] = scores[0];
    Floats highest = Isa::splat(scores[0]);
    for (std::size_t i = 0; i < seen; i += lanes)
      highest = Isa::max(Isa::load(scores + i), highest);
    const float maximum = Isa::largest(highest);
    Floats sums = Isa::splat(0);
    std::size_t i = 0;
    for (; i < seen; i += lanes) {
      Floats weights = Elementwise<Isa>::exp(Isa::load(scores + i) - Isa::splat(maximum));
      if (i < hidden) weights = weights - Isa::keep_first(weights, hidden - i);
      if (seen - i < lanes) weights = Isa::keep_first(weights, seen - i);
      Isa::store(scores + i, weights);
      sums = sums + weights;
    }
    for (; i < size; i += lanes) Isa::store(scores + i, Isa::splat(0));
    return {maximum, Isa::sum(sums)};
  }

  /// Takes in the next segment: its softmax, and its weighted values into `out`.
  void merge(const Softmax& next, const float* totals, float* out, std::size_t size) {
    const float highest = next.maximum > maximum ? next.maximum : maximum;
    float factors[lanes] = {maximum - highest, next.maximum - highest};
    Isa::store(factors, Elementwise<Isa>::exp(Isa::load(factors)));
    for (std::size_t c = 0; c < size; ++c) out[c] = out[c] * factors[0] + totals[c] * factors[1];
    *this = {highest, sum * factors[0] + next.sum * factors[1]};
  }

  float maximum;
  float sum;
};

template <class Isa, std::size_t Count, class Products>
void attend_with(const AttentionTask& task) {
  const auto count_below = [](std::size_t limit, std::size_t first, std::size_t most) {
    const std::size_t left = limit > first ? limit - first : 0;
    return left < most ? left : most;
  };
  const auto block_at = [&](std::size_t position) {
    return task.pages[position / block_size] + task.offset;
  };
  const Products products(task);
  const std::size_t size = task.block.head_size;
  const std::size_t end = task.visible[Count - 1];
  Softmax<Isa> whole[Count] = {};

  // A turn takes one segment, less the blocks that lie before every window.
  for (std::size_t first = task.hidden[0] / block_size * block_size, length = 0; first < end;
       first += length) {
    length = count_below(end, first, segment_size - first % segment_size);
    alignas(64) float weights[Count][segment_size];
    for (std::size_t i = 0; i < length; i += lanes) {
      // Pages lie far apart, so no hardware prefetcher finds the next one.
      if (const std::size_t ahead = first + i + block_size; ahead < end) {
        const std::size_t bytes = task.block.values_at() / 2;
        const std::byte* keys = block_at(ahead) + i % block_size / lanes * bytes;
        for (std::size_t line = 0; line < bytes; line += 64) __builtin_prefetch(keys + line);
      }
      typename Isa::Floats scores[Count];
      products.score(block_at(first + i), i % block_size, scores);
      for (std::size_t q = 0; q < Count; ++q) Isa::store(weights[q] + i, scores[q]);
    }

    Softmax<Isa> part[Count];
    alignas(64) float totals[Count][max_head_size];
    for (std::size_t q = 0; q < Count; ++q) {
      part[q] = Softmax<Isa>::of(weights[q], count_below(task.hidden[q], first, length),
                                 count_below(task.visible[q], first, length),
                                 (length + block_size - 1) / block_size * block_size);
      std::memset(totals[q], 0, size * sizeof(float));
    }
    for (std::size_t i = 0; i < length; i += block_size) {
      const float* block_weights[Count];
      std::size_t seen[Count];
      for (std::size_t q = 0; q < Count; ++q) {
        block_weights[q] = weights[q] + i;
        seen[q] = count_below(task.visible[q], first + i, block_size);
      }
      products.mix(block_at(first + i), block_weights, seen, totals);
    }

    for (std::size_t q = 0; q < Count; ++q) {
      if (first <= task.hidden[q]) {
        whole[q] = part[q];
        std::memcpy(task.out[q], totals[q], size * sizeof(float));
      } else if (task.visible[q] > first) {
        whole[q].merge(part[q], totals[q], task.out[q], size);
      }
    }
  }
  for (std::size_t q = 0; q < Count; ++q) {
    for (std::size_t c = 0; c < size; ++c) task.out[q][c] /= whole[q].sum;
  }
}

template <class Isa, std::size_t Count = max_queries>
void attend(const AttentionTask& task) {
  if constexpr (Count > 1) {
    if (task.count < Count) return attend<Isa, Count - 1>(task);
  }
  if (task.block.type == KvType::f16) {
    attend_with<Isa, Count, HalfProducts<Isa, Count>>(task);
  } else {
    attend_with<Isa, Count, Int8Products<Isa, Count>>(task);
  }
}

}  // namespace drywood::kernels
