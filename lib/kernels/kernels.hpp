// What each instruction set supplies. Kernels compute any slice of an operation on the calling
// thread; they never allocate or schedule.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "codec/constants.hpp"
#include "codec/kv_block.hpp"
#include "drywood/backend.hpp"

namespace drywood::kernels {

/// 32 activations of one row, quantized.
struct ActivationGroup {
  std::int8_t values[codec::group_size];
  /// Kernels multiply by level + 32, which is unsigned. These take that bias out again: for each 16
  /// columns, -32 times the sum of the first two values of every quad, and of the last two.
  std::int16_t starts[2][2];
  float scale;
};

struct MatmulTask {
  const Matrix* weights;
  std::size_t first_tile;
  std::size_t tiles;
  const ActivationGroup* in;  ///< [rows][groups]
  std::size_t rows;
  float* out;  ///< Where the first tile's first output of the first row goes.
  std::size_t out_stride;
  bool accumulate;
};

constexpr std::size_t max_queries = 4;

/// Queries that read the same KV head of the same sequence.
struct AttentionTask {
  codec::KvBlock block;
  std::byte* const* pages;
  std::size_t offset;  ///< Of the head's block in each page.
  float scale;
  std::size_t count;
  /// A query sees the positions from `hidden` and below `visible`. Both ascend, and every position
  /// from the first `hidden` to the last `visible` is in the pages.
  std::size_t hidden[max_queries];
  std::size_t visible[max_queries];
  const float* queries[max_queries];
  float* out[max_queries];
};

struct KernelSet {
  const char* name;
  void (*norm)(const float* in, const float* gain, std::size_t size, float epsilon, float* out);
  void (*layer_norm)(const float* in, const float* gain, const float* bias, std::size_t size,
                     float epsilon, float* out);
  /// Fills ceil(size / 32) groups.
  void (*quantize)(const float* in, std::size_t size, ActivationGroup* out);
  void (*matmul)(const MatmulTask& task);
  void (*rope)(float* head, const float* turns, std::size_t pairs);
  void (*gate)(float* gate, const float* up, std::size_t size, Activation activation);
  void (*write_key)(const codec::KvBlock& block, std::byte* at, std::size_t slot, const float* key);
  void (*write_value)(const codec::KvBlock& block, std::byte* at, std::size_t slot,
                      const float* value);
  void (*attend)(const AttentionTask& task);
};

extern const KernelSet portable_kernels;
extern const KernelSet avx2_kernels;

/// The sets that this build has and this CPU runs, fastest first.
std::span<const KernelSet* const> runnable_kernels() noexcept;

}  // namespace drywood::kernels
