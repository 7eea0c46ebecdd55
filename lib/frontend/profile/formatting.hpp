// Numbers as people read them.
#pragma once

#include <cmath>

#include "profile/load.hpp"
#include "profile/sweep.hpp"

namespace drywood::profile {

/// Such as "12,345".
inline std::string whole_text(double value) {
  std::string text = format_text("{:.0f}", value);
  for (std::size_t at = text.size(); at > 3; at -= 3) text.insert(at - 3, ",");
  return text;
}

/// With three digits, or all that are before the point.
inline std::string number_text(double value) {
  return value >= 100 ? whole_text(value) : format_text("{:.3g}", value);
}

inline std::string percent_text(double share) { return format_text("{:.0f}%", 100 * share); }

inline std::string time_text(std::optional<double> ms) {
  if (!ms) return "none";
  return *ms < 1000 ? number_text(*ms) + " ms" : number_text(*ms / 1000) + " s";
}

/// Such as "1 stream" and "8 streams".
inline std::string count_text(std::size_t count, std::string_view noun) {
  return format_text("{} {}{}", whole_text(real(count)), noun, count == 1 ? "" : "s");
}

inline std::string shape_text(const Shape& shape) {
  std::string text = shape.streams > 0 ? count_text(shape.streams, "stream") : "";
  if (shape.streams > 0 && shape.prompt > 0) text += " + ";
  if (shape.prompt > 0) text += count_text(shape.prompt, "prompt token");
  return text + ", context " + whole_text(real(shape.context));
}

/// Such as "up to 82.5 °C, throttled for 40% of the busy time, 0 faults".
inline std::string health_text(const LoadSummary& load) {
  std::string text =
      load.hottest ? format_text("up to {:.1f} °C", *load.hottest) : "no temperature sensor";
  const auto flag = [&](std::string_view state, std::optional<double> share) {
    if (share) text += format_text(", {} for {} of the busy time", state, percent_text(*share));
  };
  flag("throttled", load.throttled_share);
  flag("under-volted", load.under_voltage_share);
  return text + ", " + count_text(load.faults, "fault");
}

}  // namespace drywood::profile
