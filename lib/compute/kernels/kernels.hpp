// What each instruction set supplies. Kernels compute any slice of an operation on the calling
// thread; they never allocate or schedule.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/compiler.hpp"
#include "codec/constants.hpp"
#include "codec/kv_block.hpp"
#include "drywood/backend.hpp"

namespace drywood::kernels {

/// 32 activations of one row, quantized.
struct ActivationGroup {
  std::int8_t values[codec::group_size];
  /// The initial values of a `Run`, which cancel the bias that makes the weights unsigned. For
  /// 16-bit runs they are -32 times the sum of the first two values of every quad, and of the last
  /// two: first over the group, then over each half of it. For 32-bit runs they are -32 and -128
  /// times the sum of all values and then, in the first group of a span, -128 times the span's sum.
  /// Kernels that multiply signed weights leave them unset.
  std::int16_t starts[3][2];
  std::int16_t sums[2];  ///< Of each half of the values, which is all that a weight offset needs.
  float scale;           ///< Shared by all groups of a span.
};

struct MatmulTask {
  const Matrix* weights;
  std::size_t first_tile;
  std::size_t tiles;
  const ActivationGroup* in;  ///< [rows][groups]
  std::size_t rows;
  float* out;  ///< [rows][out_stride], starting at the first output of `first_tile`.
  std::size_t out_stride;
  bool accumulate;
  /// Other memory that will soon be read. A few rows leave memory idle for part of the time, and
  /// may then prefetch this: for each block and each two rows they go `aside_step` bytes further.
  const std::byte* aside = nullptr;
  std::size_t aside_step = 0;
};

/// With at most this many rows a product is bound by memory, and a core reads memory faster as two
/// streams, so tasks are run in pairs.
constexpr std::size_t paired_rows = 2;

/// The most rows that share a panel. More are taken in bands, each of which unpacks it again.
constexpr std::size_t max_band_rows = 144;

/// The fewest and the most rows that gain from prefetching `MatmulTask::aside`.
constexpr std::size_t aside_rows = 4;
constexpr std::size_t most_aside_rows = 8;

constexpr std::size_t max_queries = 8;

/// The partial result of one query over one segment is an array of floats: the softmax's maximum
/// and sum at 0 and 1, and the [head_size] weighted values from this index on.
constexpr std::size_t partial_header = codec::lanes;

/// Consecutive blocks of one KV head, inside one segment.
struct BlockRun {
  std::byte* const* pages;
  std::size_t offset;
  std::size_t count;

  DRYWOOD_ALWAYS_INLINE const std::byte* operator[](std::size_t i) const {
    return pages[i] + offset;
  }
};

/// Queries that read the same KV head in the same pages.
struct AttentionTask {
  codec::KvBlock block;
  std::byte* const* pages;
  std::size_t offset;  ///< Of the head's block in each page.
  float scale;
  std::size_t count;
  bool cold;      ///< The pages are likely to be in no cache, and are fetched a segment ahead.
  BlockRun next;  ///< To fetch during the last segment; it may have no blocks.
  /// If set, only the segment that starts here is read, and `out` gets its partial result.
  bool partial;
  std::size_t segment_start;
  /// Query q sees the positions [masked[q], visible[q]), including at least one of those that the
  /// task reads. Every position between the ranges of the queries must be in the pages too.
  std::size_t masked[max_queries];
  std::size_t visible[max_queries];
  const float* queries[max_queries];
  float* out[max_queries];
  const float* sinks[max_queries];  ///< Null for a query without one.
};

/// Consecutive rows for one slice of a recurrent state, with the meanings of `RecurrenceOp`.
struct RecurrenceTask {
  bool delta_rule;
  std::size_t key_size;
  std::size_t rows;   ///< At least one.
  const float* from;  ///< The slice before the first row, which may be `state`.
  float* state;
  const float* next;  ///< A slice to prefetch, or null.
  const float* queries;
  const float* keys;
  std::size_t key_stride;
  const float* values;
  std::size_t value_stride;  ///< Also that of `out`.
  const float* decays;
  const float* strengths;
  std::size_t head_stride;  ///< Of those two.
  const float* skip;
  float* out;  ///< May be null.
};

/// One row of the input of an adapter's second matrix. Every instruction set can multiply signed
/// weights by values from 0 to 127, so each int8 value is kept as the difference of two.
struct LowRankInput {
  float scale;
  std::int8_t quads[codec::max_rank / codec::quad][2][codec::quad];  ///< Positive, then negative.
};

/// Adds the product of an adapter's second matrix to some outputs.
struct LowRankTask {
  const std::byte* codes;  ///< [tiles][quads][lanes][quad] of int8.
  const float* scales;     ///< One for each tile.
  std::size_t quads;
  std::size_t outputs;
  const LowRankInput* in;
  std::size_t rows;
  float* out;
  std::size_t out_stride;
};

struct KernelSet {
  const char* name;
  std::size_t queries;     ///< The most in an `AttentionTask`.
  std::size_t panel_rows;  ///< How many rows `matmul` takes at once, if there are many.
  void (*norm)(const float* in, const float* gain, std::size_t size, float epsilon, float* out);
  void (*layer_norm)(const float* in, const float* gain, const float* bias, std::size_t size,
                     float epsilon, float* out);
  /// Fills ceil(size / 32) groups. `factors`, if not null, condition the input.
  void (*quantize)(const float* in, std::size_t size, std::size_t span, const float* factors,
                   ActivationGroup* out);
  /// `other`, if not null, has the same input; its weights are read side by side with the first's.
  void (*matmul)(const MatmulTask& task, const MatmulTask* other);
  void (*rope)(float* head, const float* cos_sin, std::size_t pairs);
  void (*gate)(float* gate, const float* up, std::size_t size, Activation activation);
  void (*write_key)(const codec::KvBlock& block, std::byte* at, std::size_t slot, const float* key);
  void (*write_value)(const codec::KvBlock& block, std::byte* at, std::size_t slot,
                      const float* value);
  void (*attend)(const AttentionTask& task);
  /// Finishes one query's attention from its `count` partial results, which lie back to back.
  void (*merge_segments)(const float* partials, std::size_t count, std::size_t head_size,
                         const float* sink, float* out);
  /// The outputs from `first` to `end` of one row.
  void (*dense)(const DenseOp& op, std::size_t row, std::size_t first, std::size_t end);
  /// One row, before its activation.
  void (*convolve)(const ConvolutionOp& op, std::size_t row);
  void (*recur)(const RecurrenceTask& task);
  void (*add_low_rank)(const LowRankTask& task);
};

extern const KernelSet portable_kernels;
extern const KernelSet avx2_kernels;
extern const KernelSet avx_vnni_kernels;
extern const KernelSet avx512_vnni_kernels;
extern const KernelSet neon_kernels;
extern const KernelSet neon_dot_kernels;

// The sets "amx" and "neon-i8mm" are "avx512-vnni" and "neon-dot" with these as their `matmul`.
void amx_matmul(const MatmulTask& task, const MatmulTask* other);
void neon_i8mm_matmul(const MatmulTask& task, const MatmulTask* other);

/// The sets that this build has and this CPU runs, fastest first.
std::vector<const KernelSet*> runnable_kernels();

}  // namespace drywood::kernels
