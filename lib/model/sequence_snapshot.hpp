// What a snapshot needs to know of a cache.
#pragma once

#include "model/kv_cache_impl.hpp"
#include "store/snapshot.hpp"

namespace drywood {

/// The result points into the cache. This reads only fields that never change, so any thread may
/// call it.
store::SnapshotTarget snapshot_target(const detail::KvCacheImpl& cache, const Hash128& identity);

}  // namespace drywood
