// The local engines, which are loaded on first use and unloaded to stay within a memory budget.
#pragma once

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "drywood/router.hpp"
#include "reply/reply_registry.hpp"

namespace drywood::router {

EndpointInfo describe(const Engine& engine);

/// Safe to share between threads once all engines are added.
class EngineCache {
 public:
  /// `registry` is used for logging, and must outlive the cache.
  EngineCache(std::optional<std::size_t> budget, const ReplyRegistry& registry)
      : budget_(budget), registry_(registry) {}

  /// Takes an endpoint that is not remote, and returns its slot.
  std::size_t add(const std::string& name, const EndpointOptions& options);

  /// Opens the engine to validate it, and closes it again. Call it before other threads use the
  /// cache.
  EndpointInfo try_loading(std::size_t slot);

  /// Returns the engine, which stays loaded while the pointer lives. The pointer must not outlive
  /// the cache. This may wait for other loads, and for the requests on engines that must be
  /// unloaded to make room.
  std::shared_ptr<Engine> acquire(std::size_t slot, const std::stop_token& cancel);
  /// The same, but returns null instead of waiting.
  std::shared_ptr<Engine> acquire_if_loaded(std::size_t slot);

  /// These are empty unless the engine is loaded, and never wait for it.
  std::optional<EndpointInfo> info(std::size_t slot) const;
  std::optional<Engine> engine(std::size_t slot) const;

  void count(RouterStats& stats) const;

 private:
  /// One engine, from the first request that wants it until it is unloaded.
  struct Resident {
    std::optional<Engine> engine;
    std::optional<Error> failure;
    // Counts the requests that wait for the load too, so that it serves them all before it is
    // unloaded.
    std::size_t users = 0;
    // It takes no new users, and is unloaded when the last one has finished.
    bool draining = false;
  };
  struct Slot {
    std::string name;
    std::function<Result<Engine>()> load;  // Empty for an engine that is never unloaded.
    std::shared_ptr<Resident> resident;
    std::size_t bytes = 0;  // Its footprint when it was last loaded.
    std::uint64_t last_use = 0;
  };

  struct Lease;

  void load(Lock& lock, Slot& slot, const std::stop_token& cancel);
  Engine open(const Slot& slot) const;
  void make_engine(Lock& lock, Slot& slot, const std::stop_token& cancel,
                   std::optional<Engine>& made);
  void make_room(Lock& lock, const Slot& newcomer, const std::stop_token& cancel);
  void release(Slot& slot, Resident& resident) noexcept;

  const std::optional<std::size_t> budget_;
  const ReplyRegistry& registry_;
  mutable std::mutex mutex_;
  std::condition_variable_any changed_;
  std::vector<Slot> slots_;
  std::size_t used_ = 0;
  std::uint64_t uses_ = 0;
  std::uint64_t loads_ = 0;
  std::uint64_t unloads_ = 0;
  // A ticket lock: with a budget, loads run one at a time, in the order in which they were
  // requested.
  std::uint64_t turns_given_ = 0;
  std::uint64_t turns_taken_ = 0;
};

}  // namespace drywood::router
