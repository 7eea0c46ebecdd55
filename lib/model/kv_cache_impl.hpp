// What stands behind a `KvCache` and a `Sequence`.
#pragma once

#include <memory>

#include "base/hash.hpp"
#include "codec/kv_block.hpp"
#include "drywood/kv_cache.hpp"
#include "kv/page_pool.hpp"
#include "kv/page_sequence.hpp"

namespace drywood {

static_assert(kv::page_tokens == codec::block_size);

/// A page holds one block for each layer and KV head, in that order.
struct detail::KvCacheImpl {
  KvCacheImpl(const Model& owner, const KvCacheOptions& options);

  Model model;
  codec::KvBlock block;
  std::size_t context;
  /// The root of the page keys: it covers all but the tokens that a page's bits depend on.
  Hash128 identity;
  kv::PagePool pool;
};

struct detail::SequenceImpl {
  std::shared_ptr<KvCacheImpl> cache;
  kv::PageSequence pages;
};

}  // namespace drywood
