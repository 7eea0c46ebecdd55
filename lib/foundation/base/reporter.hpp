// How long work keeps a person informed, without printing anything itself.
#pragma once

#include <stop_token>

#include "base/clock.hpp"
#include "base/error.hpp"
#include "base/file.hpp"
#include "drywood/model.hpp"

namespace drywood {

/// Shows how far one task is, until it is destroyed.
using ProgressUpdate = std::function<void(std::uint64_t done, std::uint64_t total)>;

struct Reporter {
  std::function<void(std::string_view line)> note{};
  std::function<ProgressUpdate(std::string title)> start_task{};
  std::stop_token cancel{};
};

inline void throw_if_cancelled(const std::stop_token& cancel) {
  if (cancel.stop_requested()) fail(ErrorCode::cancelled, "cancelled");
}

/// Throws `cancelled` as soon as that is asked for.
inline void cancellable_sleep(Time time, const std::stop_token& cancel) {
  std::mutex mutex;
  Lock lock(mutex);
  const std::chrono::duration<Time, std::milli> duration(time);
  std::condition_variable_any().wait_for(lock, cancel, duration, [] { return false; });
  throw_if_cancelled(cancel);
}

/// As `try_lock_file`, but waits for the lock, and says so.
inline os::File wait_for_lock(const std::filesystem::path& path, const Reporter& reporter) {
  for (bool first = true;; first = false) {
    if (auto lock = try_lock_file(path)) return *std::move(lock);
    if (first) reporter.note("Waiting for another process, which holds " + display(path));
    cancellable_sleep(100, reporter.cancel);
  }
}

/// Such as "269.1 MB".
inline std::string size_text(std::uint64_t bytes) {
  const auto size = static_cast<double>(bytes);
  if (size >= 1e9) return format_text("{:.2f} GB", size / 1e9);
  if (size >= 1e6) return format_text("{:.1f} MB", size / 1e6);
  if (size >= 1e3) return format_text("{:.1f} kB", size / 1e3);
  return format_text("{} bytes", bytes);
}

inline const char* kv_type_text(KvType type) {
  return type == KvType::int8 ? "int8" : type == KvType::f16 ? "f16" : "f32";
}

}  // namespace drywood
