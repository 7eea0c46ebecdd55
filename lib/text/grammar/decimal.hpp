// Exact decimal numbers. Doubles would not do: 0.3 is a multiple of 0.1, and 2^53 + 1 is not 2^53.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace drywood::grammar {

/// The value is 0.DIGITS times ten to the power `exponent`.
struct Decimal {
  bool negative = false;
  std::string digits{};  ///< No zero at either end, so empty for zero.
  int exponent = 0;

  /// `text` is a JSON number.
  static Decimal parse(std::string_view text);

  bool is_whole() const noexcept { return static_cast<int>(digits.size()) <= exponent; }
  friend bool operator==(const Decimal&, const Decimal&) = default;
};

/// Below zero if `a` is less than `b`, above if greater.
int compare(const Decimal& a, const Decimal& b) noexcept;

/// What a number may have to be a multiple of: `rest` * 2^`twos` * 5^`fives`, where ten and `rest`
/// share no factor. In this form, fractions have common multiples as whole numbers do.
struct Divisor {
  std::uint64_t rest = 1;
  int twos = 0;
  int fives = 0;

  /// Requires a positive number. Nothing if it has too many digits.
  static std::optional<Divisor> of(const Decimal& number);

  bool divides(const Divisor& other) const noexcept {
    return other.rest % rest == 0 && other.twos >= twos && other.fives >= fives;
  }
  /// The least common multiple. Nothing if it has too many digits.
  std::optional<Divisor> common_multiple(const Divisor& other) const;

  /// The value is `units()` times ten to the power `exponent()`. Too many digits give zero units.
  std::uint64_t units() const noexcept;
  int exponent() const noexcept { return twos < fives ? twos : fives; }

  friend bool operator==(const Divisor&, const Divisor&) = default;
};

}  // namespace drywood::grammar
