// The built-in backends.
#pragma once

#include <memory>
#include <span>

#include "codec/kv_block.hpp"
#include "drywood/backend.hpp"
#include "kernels/kernels.hpp"

namespace drywood {

std::shared_ptr<Backend> make_reference_backend(std::shared_ptr<Executor> executor);
std::shared_ptr<Backend> make_cpu_backend(const kernels::KernelSet& kernels,
                                          std::shared_ptr<Executor> executor);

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

/// What both backends do for `Backend::embed`.
void embed_rows(const EmbedOp& op) noexcept;

}  // namespace drywood
