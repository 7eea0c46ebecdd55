// What a host can lend to the library: its log, its progress display and its threads.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string_view>

namespace drywood {

/// The release that is linked, such as "0.2.0".
std::string_view version() noexcept;

/// Any `std::chrono` duration converts to this.
using Milliseconds = std::chrono::duration<double, std::milli>;

/// Nothing is logged at `debug` yet. A sink should drop it by default: it may become frequent.
enum class LogLevel { debug, info, warning };

/// Receives one line at a time, without a newline, on any thread of the object it was given to.
/// With no sink, nothing is written anywhere.
using LogSink = std::function<void(LogLevel, std::string_view)>;

struct Progress {
  std::string_view stage{};  ///< What is being worked on. Valid during the call only.
  std::uint64_t done = 0;    ///< Never falls, and ends at `total`.
  std::uint64_t total = 0;
};

/// Called on the thread that started the work. Return false to cancel it.
using ProgressCallback = std::function<bool(const Progress&)>;

/// What a thread count of 0 stands for: one for each physical performance core that the calling
/// thread may run on, and for efficiency cores only where those are few. It is no more than the CPU
/// quota of the process's control group, rounded, and at least 1.
std::size_t default_threads() noexcept;

/// Runs the library's parallel work on the host's threads. Results never depend on how.
class Executor {
 public:
  using Job = void (*)(void* context) noexcept;

  virtual ~Executor() = default;

  /// The most threads that `run` uses, the calling one included. Constant, and at least 1.
  virtual std::size_t concurrency() const noexcept = 0;

  /// Calls `job(context)` on up to `copies` threads, at least once, and returns when all those
  /// calls have. The copies share one list of tasks and never wait for each other, so they may run
  /// in turn. Each backend, engine or `Quantizer::run` makes one call at a time.
  virtual void run(std::size_t copies, Job job, void* context) noexcept = 0;
};

}  // namespace drywood
