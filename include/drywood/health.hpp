// How an engine keeps its machine cool, and checks its own memory and arithmetic.
// docs/serving.md says what the checks find and what escapes them.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include "drywood/host.hpp"

namespace drywood {

enum class Checks {
  off,
  /// Logits must be finite. Between steps, weights and full pages are compared with their
  /// checksums, and samples of the tokens are computed again. Text may be out before its fault is
  /// found; if it was wrong and the request still runs, that ends with `ErrorCode::corrupt`.
  standard,
  /// Also, no token is released before it has been computed again, from weights and pages that
  /// passed their checksums. Text comes in bursts. Needs a quantized model and an exact backend.
  strict,
};

struct HealthOptions {
  Checks checks = Checks::standard;
  /// In °C. The engine rests between steps as much as it takes to stay below this.
  std::optional<double> max_temperature{};
  /// The most of the time that the engine computes, from 0.01 to 1. See `Engine::set_duty`.
  double duty = 1;
  /// A folder laid out like Linux's /sys; empty for no sensors.
  std::filesystem::path sensors = "/sys";
  /// Time for checksums, as a share of the time of steps, from 0 to 1. A long stall in the middle
  /// of a check, as when the process is suspended, counts only in part.
  double scrub_share = 0.0075;
  /// The same for computing tokens again. A hot or under-volted machine gets five times as much.
  double audit_share = 0.01;
};

/// A sensor that is missing or malformed gives no value.
struct SensorReading {
  std::optional<double> temperature{};  ///< Of the CPU, in °C.
  std::optional<bool> under_voltage{};  ///< A Raspberry Pi's supply is too weak now.
  std::optional<bool> throttled{};      ///< Its firmware is slowing it down now.
};

struct HealthStats {
  SensorReading sensors{};   ///< Read at most four times a second.
  double duty = 1;           ///< In force now: the host's, or less to hold `max_temperature`.
  Milliseconds rest_time{};  ///< Time spent resting while work was waiting.
  Milliseconds check_time{};
  std::uint64_t audited_tokens = 0;
  std::uint64_t scrub_cycles = 0;  ///< Whole passes over the weights and pages.
  /// Each fault is also logged as a warning.
  std::uint64_t weight_faults = 0;
  std::uint64_t page_faults = 0;
  std::uint64_t arithmetic_faults = 0;
  std::uint64_t unrecovered = 0;  ///< Computations that a fault ended with an error.
};

}  // namespace drywood
