// Limits on a template's time, memory and depth. Templates come with downloaded models, so they are
// untrusted programs.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "base/error.hpp"

namespace drywood::jinja {

constexpr std::size_t max_source_bytes = std::size_t{1} << 20;
constexpr std::size_t max_name_bytes = 256;
constexpr std::size_t max_arguments = 256;
constexpr std::size_t max_nesting = 128;  ///< Of syntax, and of lists and dicts.
constexpr std::size_t max_call_depth = 64;
/// Statements and expressions in progress, across all calls. This is what bounds the stack.
constexpr std::size_t max_evaluation_depth = 400;
constexpr std::size_t max_range = 100'000;

struct Limits {
  std::size_t steps = 10'000'000;
  std::size_t text_bytes = std::size_t{64} << 20;     ///< One string, or the output.
  std::size_t memory_bytes = std::size_t{256} << 20;  ///< All live values.
};

/// Counts the steps and memory of one rendering. It must outlive every value that is charged to it.
class Budget {
 public:
  explicit Budget(const Limits& limits = {}) noexcept : limits_(limits) {}
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;

  const Limits& limits() const noexcept { return limits_; }

  // Work on text counts too, at roughly its cost, or one step could take any time.
  void step() { spend(units_per_step); }
  void scan(std::size_t bytes) { spend(4 + std::uint64_t{4} * bytes); }
  void copy(std::size_t bytes) { spend(8 + bytes / 4); }

 private:
  friend class MemoryLease;
  static constexpr std::uint64_t units_per_step = 64;

  void spend(std::uint64_t units) {
    spent_ += units;
    if (spent_ / units_per_step > limits_.steps) {
      fail(ErrorCode::limit_exceeded, "the template takes more than {} steps", limits_.steps);
    }
  }

  Limits limits_;
  std::uint64_t spent_ = 0;
  std::size_t live_bytes_ = 0;
};

/// Memory that counts against a budget for as long as this lives.
class MemoryLease {
 public:
  explicit MemoryLease(Budget& budget) noexcept : budget_(&budget) {}
  MemoryLease(MemoryLease&& other) noexcept
      : budget_(other.budget_), bytes_(std::exchange(other.bytes_, 0)) {}
  MemoryLease& operator=(MemoryLease&&) = delete;
  ~MemoryLease() { budget_->live_bytes_ -= bytes_; }

  Budget& budget() const noexcept { return *budget_; }

  /// Call it before allocating.
  void grow(std::size_t bytes) {
    const std::size_t limit = budget_->limits_.memory_bytes;
    if (bytes > limit - budget_->live_bytes_) {
      fail(ErrorCode::limit_exceeded, "the template needs more than {} bytes of memory", limit);
    }
    budget_->live_bytes_ += bytes;
    bytes_ += bytes;
  }

 private:
  Budget* budget_;
  std::size_t bytes_ = 0;
};

/// Counts one level of a recursion for as long as it lives, and throws past the limit.
class DepthGuard {
 public:
  DepthGuard(std::size_t& depth, std::size_t limit, const char* what) : depth_(depth) {
    if (depth >= limit) fail(ErrorCode::limit_exceeded, "{} nest more than {} deep", what, limit);
    ++depth_;
  }
  DepthGuard(const DepthGuard&) = delete;
  DepthGuard& operator=(const DepthGuard&) = delete;
  ~DepthGuard() { --depth_; }

 private:
  std::size_t& depth_;
};

}  // namespace drywood::jinja
