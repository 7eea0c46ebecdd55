// The moment that make_golden.py shows to templates.
#pragma once

#include <chrono>
#include <ctime>

namespace drywood::test {

/// 7 March 2025 at 14:05:09, in this machine's time zone.
inline std::chrono::system_clock::time_point golden_time() {
  std::tm local{};
  local.tm_year = 125;
  local.tm_mon = 2;
  local.tm_mday = 7;
  local.tm_hour = 14;
  local.tm_min = 5;
  local.tm_sec = 9;
  local.tm_isdst = -1;
  return std::chrono::system_clock::from_time_t(std::mktime(&local));
}

}  // namespace drywood::test
