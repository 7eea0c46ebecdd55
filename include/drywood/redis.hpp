// KV pages in Redis or Valkey. Link `drywood::redis`.
#pragma once

#include <chrono>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "drywood/host.hpp"
#include "drywood/kv_store.hpp"
#include "drywood/result.hpp"

namespace drywood {

struct RedisStoreOptions {
  std::string user{};  ///< An ACL user; empty is the default one.
  std::string password{};
  std::string prefix = "drywood:";  ///< Begins every key.
  /// The server drops a value this long after it was written, in whole seconds; 0 is never.
  Milliseconds expiry = std::chrono::hours(7 * 24);
  /// A call fails when no byte has moved for this long.
  Milliseconds timeout{5000};

  // The rest needs `rediss://`. The server's certificate is always verified.
  std::filesystem::path ca_file{};           ///< Authorities to trust, in place of the system's.
  std::filesystem::path certificate_file{};  ///< For a server that asks its clients for one.
  std::filesystem::path key_file{};          ///< Its key, unless that is in the same file.
  std::string server_name{};                 ///< What certificates must name; by default, the host.
};

/// A store on a server or a cluster; which of the two it is, it finds out by itself. `url` is
///
///     redis[s]://[[USER]:PASSWORD@]HOST[:PORT][,HOST[:PORT]...][/DATABASE][?OPTION=VALUE&...]
///
/// and what it sets takes the place of `options`. Its options have the names above, except
/// `timeout_ms` and `expiry_s`, in seconds. Nothing connects until the store is used, so this
/// fails only for a bad URL, option or certificate file. After a server fails, calls that need it
/// fail at once for a pause that doubles from 0.1 to 10 seconds. The store has no thread, and
/// raises no signal. Neither a stop nor the timeout can cut short the system's look-up of a host
/// name.
Result<std::shared_ptr<KvStore>> make_redis_store(std::string_view url,
                                                  const RedisStoreOptions& options = {});

}  // namespace drywood
