// Places outside an engine that keep KV pages, for later processes and other machines.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "drywood/host.hpp"
#include "drywood/result.hpp"

namespace drywood {

/// A cache of byte values under names, which a host may implement. It may drop any value at any
/// time and need not check any: an engine checks what it reads, and takes every failure as a miss.
///
/// A name is 1 to 128 characters of `0-9`, `a-z` and `-`. Calls block. They come from several
/// threads at once, never from one that computes, and a read should not queue behind a write.
/// Once `cancel` is set a call must return promptly, as `cancelled`, even if it has stalled.
/// No message may hold a password.
class KvStore {
 public:
  struct Entry {
    std::string_view name{};
    std::span<const std::byte> value{};
  };

  /// Takes the value of `names[index]`, which is valid during the call only. It does not throw.
  using Receiver = std::function<void(std::size_t index, std::span<const std::byte> value)>;

  virtual ~KvStore() = default;

  /// Says where the values are, for logs.
  virtual std::string description() const = 0;

  /// Sets `found[i]`, which starts as false, for each of the names that has a value.
  virtual Status find(std::span<const std::string_view> names, std::span<bool> found,
                      const std::stop_token& cancel) = 0;

  /// Hands each value to `receive` as soon as it has arrived: once, on the calling thread, and in
  /// the order of `names` as far as that costs nothing. A name with no value, or with one of more
  /// than `max_bytes`, is passed over. Values that were handed over count even if the call fails.
  virtual Status get(std::span<const std::string_view> names, std::size_t max_bytes,
                     const Receiver& receive, const std::stop_token& cancel) = 0;

  /// Stores the values, in place of any under the same names. After a failure some may be stored.
  virtual Status put(std::span<const Entry> entries, const std::stop_token& cancel) = 0;
};

struct DirectoryStoreOptions {
  /// Past this many bytes, the least recently used values are deleted. The folder remembers the
  /// last limit that it was given, for all who use it. The default value leaves that limit as it
  /// is; a folder that has no limit and already holds more may grow by this much.
  std::uint64_t max_bytes = std::uint64_t{4} << 30;
  /// Gives the folder `max_bytes` as its limit even if that is the default value.
  bool force_limit = false;
};

/// A store in a folder, which is created if it is missing. Any number of processes may share it,
/// and be killed at any moment. Files that the store did not write are left alone. New files and
/// folders are their owner's alone, unless the folder is group-writable and setgid, which shares
/// the files with its group. On Windows the files have the folder's ACL.
Result<std::shared_ptr<KvStore>> make_directory_store(const std::filesystem::path& folder,
                                                      const DirectoryStoreOptions& options = {});

/// How an engine uses stores, as tiers under its prefix cache. It starts two threads for each, even
/// without `own_thread`. This needs a quantized model, which is verified first. A page is written
/// only after the weights and the pages that it was computed from have passed their checksums
/// again.
struct StoreOptions {
  /// The nearest first. They are asked in turn, and every full page is written to all of them.
  std::vector<std::shared_ptr<KvStore>> tiers{};
  bool read_only = false;
  /// The most bytes of pages on their way in and out; at least a page for each queue.
  std::size_t queue_memory = std::size_t{64} << 20;
  /// A prompt waits this long for pages that may still come, even where computing would be faster.
  Milliseconds wait{5};
  /// How long the engine's destructor waits for pages that are not yet written.
  Milliseconds flush_limit{3000};
};

/// Counts since the engine was made, over all tiers.
struct StoreStats {
  std::uint64_t fetched_pages = 0;
  /// Pages that a store listed, but whose value was missing or failed its checks.
  std::uint64_t rejected_pages = 0;
  std::uint64_t stored_pages = 0;   ///< Not counting those that a store had already.
  std::uint64_t dropped_pages = 0;  ///< Not written, after a failure, a fault or their eviction.
  std::uint64_t failures = 0;       ///< Calls that failed or stalled.
};

}  // namespace drywood
