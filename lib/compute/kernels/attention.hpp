// Paged attention with an online softmax. Blocks and segments lie at fixed positions, so a result
// cannot depend on how rows were batched or on which thread took a segment.
#pragma once

#include "kernels/attention_products.hpp"

namespace drywood::kernels {

/// The running state of an online softmax (Milakov and Gimelshein, 2018) over some positions: their
/// maximum score, and the sum of exp(score - maximum).
template <class Isa>
struct Softmax {
  using Floats = typename Isa::Floats;

  /// Replaces the scores in [masked, seen) by exp(score - maximum), and the rest of the `size`
  /// scores by zero.
  DRYWOOD_NOINLINE static Softmax of(float* scores, std::size_t masked, std::size_t seen,
                                     std::size_t size) {
    if (masked >= seen) masked = seen = 0;
    for (std::size_t i = 0; i < masked; ++i) scores[i] = scores[masked];
    const std::size_t whole = seen / lanes * lanes;
    const Floats filler = Isa::splat(scores[0]);
    Floats last = filler;
    if (whole < seen) {
      // One of the two terms is zero in every lane.
      last = Isa::keep_first(Isa::load(scores + whole), seen - whole) +
             (filler - Isa::keep_first(filler, seen - whole));
    }
    Floats highest = last;
    for (std::size_t i = 0; i < whole; i += lanes)
      highest = Isa::max(Isa::load(scores + i), highest);
    const float maximum = Isa::largest(highest);

    Floats sums = Isa::splat(0);
    std::size_t i = 0;
    for (; i < seen; i += lanes) {
      Floats weights = Elementwise<Isa>::exp_of_negative(
          (i < whole ? Isa::load(scores + i) : last) - Isa::splat(maximum));
      if (i < masked) weights = weights - Isa::keep_first(weights, masked - i);
      if (i == whole) weights = Isa::keep_first(weights, seen - i);
      Isa::store(scores + i, weights);
      sums = sums + weights;
    }
    for (; i < size; i += lanes) Isa::store(scores + i, Isa::splat(0));
    return {maximum, Isa::sum(sums)};
  }

  /// Merges the next segment: its softmax state into this one, and its weighted values `totals`
  /// into `out`. Both are [size].
  DRYWOOD_NOINLINE void merge(const Softmax& next, const float* totals, float* out,
                              std::size_t size) {
    const float highest = next.maximum > maximum ? next.maximum : maximum;
    const Floats old_factor = Elementwise<Isa>::exp_of_negative(Isa::splat(maximum - highest));
    const Floats new_factor = Elementwise<Isa>::exp_of_negative(Isa::splat(next.maximum - highest));
    for (std::size_t c = 0; c < size; c += lanes) {
      Isa::store(out + c, Isa::load(out + c) * old_factor + Isa::load(totals + c) * new_factor);
    }
    float sums[lanes];
    Isa::store(sums, Isa::splat(sum) * old_factor + Isa::splat(next.sum) * new_factor);
    *this = {highest, sums[0]};
  }

  /// A sink is merged as a last segment, whose only value is zero.
  DRYWOOD_NOINLINE void finish(float* out, std::size_t size, const float* sink) {
    if (sink != nullptr) {
      float zeros[max_head_size];
      for (std::size_t c = 0; c < size; c += lanes) Isa::store(zeros + c, Isa::splat(0));
      merge({*sink, 1}, zeros, out, size);
    }
    for (std::size_t c = 0; c < size; c += lanes) {
      Isa::store(out + c, Isa::load(out + c) / Isa::splat(sum));
    }
  }

  static void copy(const float* totals, float* out, std::size_t size) {
    for (std::size_t c = 0; c < size; c += lanes) Isa::store(out + c, Isa::load(totals + c));
  }

  float maximum;
  float sum;
};

template <class Isa>
void merge_segments(const float* partials, std::size_t count, std::size_t size, const float* sink,
                    float* out) {
  Softmax<Isa> whole{partials[0], partials[1]};
  Softmax<Isa>::copy(partials + partial_header, out, size);
  for (std::size_t i = 1; i < count; ++i) {
    partials += partial_header + size;
    whole.merge({partials[0], partials[1]}, partials + partial_header, out, size);
  }
  whole.finish(out, size, sink);
}

template <class Isa, std::size_t Count, class Products>
void attend_with(const AttentionTask& task) {
  const auto count_below = [](std::size_t limit, std::size_t first, std::size_t most) {
    return lesser(limit - lesser(limit, first), most);
  };
  std::size_t start = task.masked[0];
  std::size_t end = 0;
  for (std::size_t q = 0; q < Count; ++q) {
    start = lesser(start, task.masked[q]);
    end = task.visible[q] > end ? task.visible[q] : end;
  }
  start = start / block_size * block_size;
  if (task.partial) {
    start = start > task.segment_start ? start : task.segment_start;
    end = lesser(end, task.segment_start + segment_size);
  }
  const std::size_t block_bytes = task.block.bytes();
  const auto blocks_from = [&](std::size_t first) {
    const std::size_t length = count_below(end, first, segment_size - first % segment_size);
    return BlockRun{task.pages + first / block_size, task.offset,
                    (length + block_size - 1) / block_size};
  };

  // The queries and outputs may be in another core's cache. Prefetching overlaps those misses.
  const std::size_t size = task.block.head_size;
  for (std::size_t c = 0; c < size; c += lanes) {
    for (std::size_t q = 0; q < Count; ++q) prefetch(task.queries[q] + c);
  }
  Products products(task);
  for (std::size_t c = 0; c < size; c += lanes) {
    for (std::size_t q = 0; q < Count; ++q) prefetch_to_write(task.out[q] + c);
  }
  Softmax<Isa> whole[Count] = {};
  // Each iteration takes one segment, without the blocks that lie before every query's window.
  for (std::size_t first = start, length = 0; first < end; first += length) {
    length = count_below(end, first, segment_size - first % segment_size);
    const BlockRun blocks = blocks_from(first);
    BlockRun next = first + length < end ? blocks_from(first + length) : task.next;
    if (!task.cold) next.count = 0;
    BlockFetcher ahead(next, block_bytes, blocks.count);
    alignas(64) float weights[Count][segment_size];
    for (std::size_t b = 0; b < blocks.count; ++b) {
      products.score(blocks[b], weights, b * block_size, ahead);
    }
    ahead.after_reading(blocks.count * (block_bytes - task.block.key_scales_at()));

    Softmax<Isa> part[Count];
    alignas(64) float totals[Count][max_head_size];
    for (std::size_t q = 0; q < Count; ++q) {
      part[q] =
          Softmax<Isa>::of(weights[q], count_below(task.masked[q], first, length),
                           count_below(task.visible[q], first, length), blocks.count * block_size);
    }
    for (std::size_t q = 0; q < Count; ++q) {
      products.weigh(q, blocks, weights[q], count_below(task.visible[q], first, length));
    }
    for (std::size_t c = 0; c < size; c += lanes) {
      unrolled<Count, 1>(
          [&](std::size_t q, std::size_t) { Isa::store(totals[q] + c, Isa::splat(0)); });
    }
    for (std::size_t b = 0; b < blocks.count; ++b) {
      products.mix(blocks[b], b, count_below(length, b * block_size, block_size), totals, ahead);
    }

    for (std::size_t q = 0; q < Count; ++q) {
      if (task.partial) {
        task.out[q][0] = part[q].maximum;
        task.out[q][1] = part[q].sum;
        Softmax<Isa>::copy(totals[q], task.out[q] + partial_header, size);
      } else if (first <= task.masked[q]) {
        whole[q] = part[q];
        Softmax<Isa>::copy(totals[q], task.out[q], size);
      } else if (task.visible[q] > first) {
        whole[q].merge(part[q], totals[q], task.out[q], size);
      }
    }
  }
  for (std::size_t q = 0; q < Count && !task.partial; ++q) {
    whole[q].finish(task.out[q], size, task.sinks[q]);
  }
}

template <class Isa, std::size_t Count = Isa::queries>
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
