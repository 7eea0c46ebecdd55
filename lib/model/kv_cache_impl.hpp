// The implementations of `KvCache` and `Sequence`.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "base/error.hpp"
#include "base/hash.hpp"
#include "drywood/kv_cache.hpp"
#include "kv/page_pool.hpp"
#include "kv/sequence_memory.hpp"
#include "model/kv_layout.hpp"

namespace drywood {

static_assert(kv::page_tokens == codec::block_size);

constexpr std::size_t default_chunk = 256;

/// What to do about text that does not fit a context, for messages.
inline std::string context_remedy(std::size_t context, const ModelInfo& info) {
  if (context >= info.max_context) return "shorten it, since this model has no longer context";
  return format_text("shorten it or raise the context, up to {}", info.max_context);
}

/// The most bytes of pages that a cache gets by default, in view of the machine's memory and of the
/// limits on the process.
std::size_t affordable_kv_memory(const ModelInfo& info);

struct detail::KvCacheImpl {
  KvCacheImpl(const Model& owner, const KvCacheOptions& options);

  Model model;
  std::size_t context;
  KvLayout layout;
  /// The root of the page keys: a hash of everything that a page's bytes depend on, except tokens.
  Hash128 identity;
  kv::PagePool pool;
};

/// The weights that computed some pages, which must pass a check before the pages are saved.
struct PageOrigin {
  std::optional<Model> model{};    ///< None if no page was computed in this process.
  std::uint64_t repair_epoch = 0;  ///< Of its file, before the first page.
  bool doubtful = false;           ///< No check of these weights can vouch for the pages.

  /// Reads all the weights.
  bool verify() const;
};

struct detail::SequenceImpl {
  std::shared_ptr<KvCacheImpl> cache;
  kv::SequenceMemory pages;
  /// From the cache's identity and the adapter, until an inexact backend has written to the pages.
  Hash128 root;
  Adapter adapter{};
  PageOrigin origin{};

  /// Call these around a forward pass. They keep `origin` and the pages' checksums, so that a
  /// snapshot can tell whether damage may have reached the pages. The second also slides windows.
  void before_forward(const Model& weights) noexcept;
  void after_forward(std::size_t tokens) noexcept;
};

}  // namespace drywood
