// What the threads that read and write stores have in common.
#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.hpp"
#include "drywood/host.hpp"
#include "drywood/kv_store.hpp"
#include "store/policy.hpp"

namespace drywood::store {

using SteadyClock = std::chrono::steady_clock;

/// `wake` and `log` are called with no lock held, and do not throw.
struct TransferContext {
  std::size_t page_bytes = 0;
  std::size_t queue_pages = 0;  ///< The most pages in each queue; at least 1.
  /// Tells the pool's thread that it has work or should plan again.
  std::function<void()> wake;
  LogSink log;

  // The counters of `StoreStats`.
  std::atomic<std::uint64_t> fetched{0};
  std::atomic<std::uint64_t> rejected{0};
  std::atomic<std::uint64_t> stored{0};
  std::atomic<std::uint64_t> dropped{0};
  std::atomic<std::uint64_t> failures{0};

  void warn(const KvStore& store, std::string_view action, const Error& error) const noexcept {
    static_cast<void>(guard([&] {
      log(LogLevel::warning,
          format_text("cannot {} the store {}: {}", action, store.description(), error.message));
    }));
  }
};

/// Which of the names have a value. Throws if the store fails.
inline std::vector<bool> find_names(KvStore& store, std::span<const std::string> names,
                                    const std::stop_token& stop) {
  if (names.empty()) return {};
  const std::vector<std::string_view> views(names.begin(), names.end());
  const auto found = std::make_unique<bool[]>(names.size());
  unwrap(store.find(views, {found.get(), names.size()}, stop));
  std::vector<bool> flags(found.get(), found.get() + names.size());
  return flags;
}

}  // namespace drywood::store
