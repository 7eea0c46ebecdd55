// The built-in backends, and what they share.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>

#include "codec/kv_block.hpp"
#include "drywood/backend.hpp"
#include "kernels/kernels.hpp"

namespace drywood {

/// The largest head of a backend without `version_2_operations`.
constexpr std::size_t max_version_1_head_size = 256;

/// What both built-in backends support. The reference backend adds float weights and pages.
constexpr BackendFeatures common_features{.exact = true,
                                          .quantized_weights = true,
                                          .long_spans = true,
                                          .conditioning = true,
                                          .int8_kv = true,
                                          .f16_kv = true,
                                          .windows = true,
                                          .layer_norm = true,
                                          .head_norms = true,
                                          .gelu = true,
                                          .ungated_ffn = true,
                                          .ffn_out = true,
                                          .int5 = true,
                                          .version_2_weights = true,
                                          .version_2_operations = true};

std::shared_ptr<Backend> make_reference_backend(std::shared_ptr<Executor> executor);
std::shared_ptr<Backend> make_cpu_backend(const kernels::KernelSet& kernels,
                                          std::shared_ptr<Executor> executor);

/// `backend`, except that the built-in kernels compute what it lacks of version 2.
std::shared_ptr<Backend> with_version_2_fallback(std::shared_ptr<Backend> backend);

/// `make_backend` among `sets`, which are in order of preference.
std::shared_ptr<Backend> make_backend_from(std::span<const kernels::KernelSet* const> sets,
                                           const BackendOptions& options);

/// The block of KV head `head` that holds `position` of a row's sequence.
inline std::byte* kv_block_at(const KvLayer& cache, const KvRow& row, std::size_t head,
                              std::size_t position) noexcept {
  return row.pages[position / codec::block_size] + cache.offset + head * cache.head_bytes;
}

/// The first position that a row sees.
inline std::size_t window_start(const KvLayer& cache, const KvRow& row) noexcept {
  return cache.window == 0 || row.position < cache.window ? 0 : row.position + 1 - cache.window;
}

/// The position after the last that a row sees.
inline std::size_t window_end(const KvRow& row) noexcept {
  return row.position + 1 + row.lookahead;
}

/// The key head that a value head reads.
inline std::size_t key_head_of(const RecurrenceOp& op, std::size_t head) noexcept {
  return op.tiled_heads ? head % op.key_heads : head * op.key_heads / op.value_heads;
}

inline float* floats_at(std::byte* const* pages, const StatePlace& place) noexcept {
  return reinterpret_cast<float*>(pages[place.page] + place.offset);
}

/// Adds an expert's output for one row to that row of `sums`.
inline void add_weighted(ExpertRows::Row row, const float* out, std::size_t size,
                         float* sums) noexcept {
  sums += row.index * size;
  for (std::size_t c = 0; c < size; ++c) sums[c] += row.weight * out[c];
}

/// The implementation of `Backend::embed` that both built-in backends share.
void embed_rows(const EmbedOp& op) noexcept;

/// With enough `scratch`, a few rows over long contexts are spread over threads by segment, and
/// sequences that share pages read them once.
void cpu_attention(const AttentionOp& op, const kernels::KernelSet& kernels, Executor& executor,
                   std::span<float> scratch) noexcept;

void cpu_recurrence(const RecurrenceOp& op, const kernels::KernelSet& kernels,
                    Executor& executor) noexcept;

/// Runs every kernel on small, fixed inputs. Describes the first result that lacks the bits which
/// docs/formats.md defines, if any. Throws if an operation fails.
std::optional<std::string> run_self_test(Backend& backend);

}  // namespace drywood
