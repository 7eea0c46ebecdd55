// Keeps KV pages in a store that is not trusted. Link `drywood::seal`.
#pragma once

#include <memory>
#include <string_view>

#include "drywood/kv_store.hpp"
#include "drywood/result.hpp"

namespace drywood {

/// A store that keeps its values in `inner`, encrypted and authenticated, under keyed hashes of
/// their names. A value that was changed, or moved to another name, is passed over as if it were
/// missing. Stores with different secrets may share `inner`, and see nothing of each other.
///
/// `secret` is at least 16 bytes, and should be random: whoever holds `inner` can try guesses
/// quickly. The result keeps `inner` alive, and keys made from `secret`.
Result<std::shared_ptr<KvStore>> make_sealed_store(std::shared_ptr<KvStore> inner,
                                                   std::string_view secret);

}  // namespace drywood
