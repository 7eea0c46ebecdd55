// What stands behind a `KvCache` and a `Sequence`.
#pragma once

#include <memory>

#include "base/hash.hpp"
#include "drywood/kv_cache.hpp"
#include "kv/page_pool.hpp"
#include "kv/page_sequence.hpp"
#include "model/kv_layout.hpp"

namespace drywood {

static_assert(kv::page_tokens == codec::block_size);

constexpr std::size_t default_chunk = 256;

struct detail::KvCacheImpl {
  KvCacheImpl(const Model& owner, const KvCacheOptions& options);

  Model model;
  std::size_t context;
  KvLayout layout;
  /// The root of the page keys: it covers all but the tokens that a page's bits depend on.
  Hash128 identity;
  kv::PagePool pool;
};

struct detail::SequenceImpl {
  std::shared_ptr<KvCacheImpl> cache;
  kv::PageSequence pages;
  Hash128 root;  ///< The cache's identity, until an inexact backend has written to the pages.
};

}  // namespace drywood
