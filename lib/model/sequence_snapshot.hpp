// What a snapshot needs to know of a cache.
#pragma once

#include "model/kv_cache_impl.hpp"
#include "store/snapshot.hpp"

namespace drywood {

/// It points into the cache, and reads only what never changes there.
store::SnapshotHome snapshot_home(const detail::KvCacheImpl& cache, const Hash128& identity);

}  // namespace drywood
