// What the parsers of regular expressions and of grammars share: reading the source, numbers in
// it, and saying where it is wrong.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string_view>

#include "base/utf8.hpp"
#include "grammar/char_reader.hpp"
#include "grammar/dfa.hpp"

namespace drywood::grammar {

/// How often something may be repeated.
struct Repetition {
  std::uint32_t min = 0;
  std::uint32_t max = unbounded;
};

class Scanner {
 public:
  /// `source` is valid UTF-8. `name` begins each message.
  Scanner(std::string_view source, const char* name) : source_(source), name_(name) {}

  bool done() const noexcept { return at_ == source_.size(); }
  /// The next byte, or zero at the end.
  char peek() const noexcept { return done() ? '\0' : source_[at_]; }
  std::string_view rest() const noexcept { return source_.substr(at_); }
  std::size_t position() const noexcept { return at_; }
  void seek(std::size_t position) noexcept { at_ = position; }

  bool skip(std::string_view text) noexcept {
    if (!rest().starts_with(text)) return false;
    at_ += text.size();
    return true;
  }

  void expect(std::string_view text) {
    if (!skip(text)) reject(format_text("expected {}", quote(text)));
  }

  char32_t take() {
    if (done()) reject("the text ends early");
    const Utf8Char c = read_utf8(rest());
    at_ += c.size;
    return c.code;
  }

  template <class Test>
  std::string_view take_while(Test test) {
    const std::size_t begin = at_;
    while (!done() && test(peek())) ++at_;
    return source_.substr(begin, at_ - begin);
  }

  /// A decimal number. One that is too large for any budget is cut down to another such.
  std::optional<std::uint32_t> take_count() {
    const std::string_view digits = take_while(is_digit);
    std::uint32_t value = 0;
    for (const char digit : digits) value = std::min(value * 10 + (digit - '0'), 400'000'000U);
    return digits.empty() ? std::nullopt : std::optional(value);
  }

  char32_t take_hex(std::size_t digits) {
    char32_t code = 0;
    for (; digits > 0; --digits, ++at_) {
      if (hex_value(peek()) < 0) reject("expected a hexadecimal digit");
      code = code * 16 + static_cast<char32_t>(hex_value(peek()));
      if (code > last_char) reject("the character is past U+10FFFF");
    }
    return code;
  }

  /// Reads `*`, `+`, `?` or bounds in braces, if they come next.
  std::optional<Repetition> take_repetition(bool spaces_allowed = false) {
    if (skip("*")) return Repetition{0, unbounded};
    if (skip("+")) return Repetition{1, unbounded};
    if (skip("?")) return Repetition{0, 1};
    const std::size_t begin = at_;
    if (!skip("{")) return {};
    const auto bound = [&] {
      const auto is_space = [&](char c) { return spaces_allowed && c == ' '; };
      take_while(is_space);
      const auto count = take_count();
      take_while(is_space);
      return count;
    };
    const auto min = bound();
    const auto max = skip(",") ? bound() : min;
    if ((!min && !max) || !skip("}")) {
      at_ = begin;
      return {};
    }
    if (min && max && *min > *max) reject("the bounds of a repetition are in the wrong order");
    return Repetition{min.value_or(0), max.value_or(unbounded)};
  }

  void check_depth(std::size_t depth) const {
    if (depth <= max_group_depth) return;
    reject(format_text("groups are nested over {} deep", max_group_depth),
           ErrorCode::limit_exceeded);
  }

  [[noreturn]] void reject(std::string_view problem,
                           ErrorCode code = ErrorCode::invalid_argument) const {
    const std::string_view before = source_.substr(0, at_);
    const std::size_t line_start = before.rfind('\n') + 1;
    fail(code, "{}, line {}, column {}: {}", name_,
         std::count(before.begin(), before.end(), '\n') + 1, at_ - line_start + 1, problem);
  }

 private:
  std::string_view source_;
  const char* name_;
  std::size_t at_ = 0;
};

}  // namespace drywood::grammar
