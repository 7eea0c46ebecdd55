// Tells the host how far the work is, and stops it when the host says so.
#pragma once

#include <cstdint>
#include <string_view>

#include "base/error.hpp"
#include "drywood/host.hpp"

namespace drywood {

/// Reports on one part of the whole work. The host's callback must outlive it.
class ProgressMeter {
 public:
  /// Reports to no one.
  ProgressMeter() = default;
  explicit ProgressMeter(const ProgressCallback& callback) : callback_(&callback) {}

  /// The part between two fractions of this one.
  ProgressMeter part(double from, double to) const {
    ProgressMeter inner = *this;
    inner.from_ = at(from);
    inner.to_ = at(to);
    return inner;
  }

  /// One of `count` equal parts.
  ProgressMeter step(std::uint64_t index, std::uint64_t count) const {
    return part(fraction(index, count), fraction(index + 1, count));
  }

  /// Throws `cancelled` if the host wants that.
  void report(std::string_view stage, std::uint64_t done, std::uint64_t count) const {
    if (callback_ == nullptr || !*callback_) return;
    if ((*callback_)({stage, at(fraction(done, count)), total})) return;
    fail(ErrorCode::cancelled, "quantizing was cancelled");
  }

  static double fraction(std::uint64_t done, std::uint64_t count) {
    return static_cast<double>(done) / static_cast<double>(count);
  }

 private:
  static constexpr std::uint64_t total = std::uint64_t{1} << 40;

  std::uint64_t at(double fraction) const {
    return from_ + static_cast<std::uint64_t>(fraction * static_cast<double>(to_ - from_));
  }

  const ProgressCallback* callback_ = nullptr;
  std::uint64_t from_ = 0;
  std::uint64_t to_ = total;
};

}  // namespace drywood
