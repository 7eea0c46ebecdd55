// The limits on a constraint, which docs/constraints.md states. Work is counted and never timed,
// so a constraint that one machine accepts is accepted by all.
#pragma once

#include <cstddef>

#include "base/error.hpp"

namespace drywood::grammar {

constexpr std::size_t max_source_bytes = std::size_t{1} << 20;
constexpr std::size_t max_choices = 50'000;
/// Groups in a regular expression or a grammar.
constexpr std::size_t max_group_depth = 64;
/// Combinators and references that apply to one value, one inside the other.
constexpr std::size_t max_formula_depth = 160;
/// The ways in which one value may satisfy a schema.
constexpr std::size_t max_alternatives = 1024;
/// What one number must not be a multiple of.
constexpr std::size_t max_excluded_divisors = 8;
/// Conditions of the form "some item" or "some member" on one array or object.
constexpr std::size_t max_witnesses = 6;
/// Bytes in one run of whitespace between the parts of a JSON text.
constexpr std::size_t max_whitespace = 64;
/// A unit of work takes a few nanoseconds, and allocates a few bytes at most.
constexpr std::size_t max_compile_work = 9'000'000;
constexpr std::size_t max_step_work = 12'000'000;
/// After this much, a guess at the next bytes ends early.
constexpr std::size_t max_guess_work = 200'000;
/// For each of the tables in which a matcher keeps its states.
constexpr std::size_t max_state_bytes = std::size_t{64} << 20;

class Budget {
 public:
  /// `task` completes "the constraint takes too much work to ...".
  Budget(std::size_t units, const char* task) noexcept : units_(units), task_(task) {}

  void spend(std::size_t units) {
    if (units > units_ - spent_) exhausted();
    spent_ += units;
  }
  void refill() noexcept { spent_ = 0; }
  std::size_t spent() const noexcept { return spent_; }

 private:
  [[noreturn]] void exhausted() const {
    fail(ErrorCode::limit_exceeded, "the constraint takes too much work to {}; simplify it", task_);
  }

  std::size_t units_;
  std::size_t spent_ = 0;
  const char* task_;
};

[[noreturn]] inline void fail_state_memory() {
  fail(ErrorCode::limit_exceeded, "the constraint needs over {} MiB to follow a text this long",
       max_state_bytes >> 20);
}

}  // namespace drywood::grammar
