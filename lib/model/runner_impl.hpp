// The implementation of `Runner`. The engine calls it with sequences of its own.
#pragma once

#include <memory>
#include <span>

#include "drywood/runner.hpp"
#include "model/decoder.hpp"
#include "model/kv_cache_impl.hpp"

namespace drywood {

constexpr std::size_t max_chunk = std::size_t{1} << 16;

/// Whether computing a token again, in any batch, must give the same bits.
inline bool is_exact(const Model& model, const Backend& backend) noexcept {
  return model.info().quantized && backend.features().exact;
}

/// A hash of everything that the pages written by this backend depend on, except tokens.
inline Hash128 page_root(const detail::KvCacheImpl& cache, const Backend& backend) noexcept {
  if (is_exact(cache.model, backend)) return cache.identity;
  return kv::salted_key(kv::salted_key(cache.identity, "inexact"), backend.name());
}

struct PageItem {
  kv::SequenceMemory* sequence;
  std::span<const Token> tokens;
  std::size_t logits;
  const AdapterImpl* adapter = nullptr;
};

struct detail::RunnerImpl {
  RunnerImpl(const Model& owner, const RunnerOptions& options);

  /// Throws if the cache is another model's, or the backend cannot use its pages.
  void check_cache(const KvCacheImpl& cache) const;

  /// As `Runner::forward`, but throws, and leaves it to the caller to `slide` the sequences.
  void forward(const KvCacheImpl& cache, std::span<const PageItem> items, std::span<float> logits);

  Model model;
  std::shared_ptr<Backend> backend;
  Decoder decoder;
};

}  // namespace drywood
