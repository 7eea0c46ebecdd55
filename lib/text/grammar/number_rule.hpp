// Decides, digit by digit, whether the start of a JSON number can still meet its bounds and be a
// multiple of what it must be.
//
// The digits so far stand for a range of values: "2.5" for 2.500... to 2.599..., and "25" for 25.x,
// 25x.x, 25xx.x and so on. The start is viable if the first member of the set at or above the
// bottom of such a range is not past its top. Values are fixed-point strings of decimal digits.
//
// An exponent may follow digits that are viable without it. A model that wrote 500 under a maximum
// of 100 would otherwise be led to finish with "e-1".
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "grammar/decimal.hpp"
#include "grammar/limits.hpp"

namespace drywood::grammar {

/// The most digits on each side of the decimal point.
constexpr int max_number_digits = 32;

struct NumberSet {
  struct Bound {
    Decimal value;
    bool exclusive = false;
    friend bool operator==(const Bound&, const Bound&) = default;
  };

  std::optional<Bound> min{};
  std::optional<Bound> max{};
  std::optional<Divisor> multiple_of{};
  std::vector<Divisor> not_multiple_of{};
  bool digits_only = false;  ///< Draft 4 does not count 1.0 as an integer.

  friend bool operator==(const NumberSet&, const NumberSet&) = default;
};

/// The syntax of a JSON number, and how far a text has got in it.
struct NumberSyntax {
  enum class Part : std::uint8_t { start, zero, whole, fraction, exponent_mark, exponent };

  Part part = Part::start;
  bool negative = false;
  bool negative_exponent = false;
  std::uint8_t whole_digits = 0;
  std::uint8_t fraction_digits = 0;
  std::uint8_t exponent_digits = 0;
  std::uint16_t exponent = 0;

  /// False, with nothing changed, if the byte cannot come next.
  bool read(std::uint8_t byte) noexcept;
  bool is_complete() const noexcept {
    return part >= Part::exponent_mark ? exponent_digits > 0
           : part == Part::fraction    ? fraction_digits > 0
                                       : part != Part::start;
  }
};

class NumberRule {
 public:
  explicit NumberRule(NumberSet set);

  /// Whether digits this far from the decimal point can be written.
  static bool can_write(const Decimal& number) noexcept;

  bool is_empty() const noexcept { return !sides_[0] && !sides_[1]; }
  /// `digits` are the characters of the whole and fractional parts.
  bool is_viable(const NumberSyntax& syntax, std::span<const char32_t> digits,
                 Budget& budget) const;
  /// Requires a complete and viable number.
  bool accepts(const NumberSyntax& syntax, std::span<const char32_t> digits, Budget& budget) const;
  /// True only if a viable number stays viable after any `count` digits.
  bool takes_any_digits(const NumberSyntax& syntax, std::span<const char32_t> digits,
                        int count) const;

 private:
  using Fixed = std::array<std::uint8_t, std::size_t{2} * max_number_digits>;
  /// A divisor as a whole number whose last digit is at `place` in a `Fixed`.
  struct Step {
    std::uint64_t units = 1;
    int place = 2 * max_number_digits - 1;
  };
  /// The magnitudes that numbers of one sign may have. `least` is a member.
  struct Side {
    Fixed least{};
    Fixed most{};
    bool unlimited = false;  ///< From zero, with no upper bound.
  };

  static bool add(Fixed& value, std::uint64_t units, int place) noexcept;
  static bool round_up(Fixed& value, Step step) noexcept;
  static bool to_fixed(const NumberSet::Bound& bound, bool upper, Fixed& value) noexcept;
  static Fixed place_digits(std::span<const char32_t> digits, int whole, std::uint8_t fill);

  /// The work of one `has_member`.
  std::size_t search_cost() const noexcept {
    return (step_.units > 1 ? 64 : 12) + 128 * excluded_.size();
  }
  std::optional<Side> make_side(bool negative) const;
  bool raise_to_member(Fixed& value) const noexcept;
  bool has_member(const Side& side, Fixed from, const Fixed& to) const noexcept;
  bool has_exponent(const NumberSyntax& syntax, std::span<const char32_t> digits, bool finished,
                    Budget& budget) const;

  NumberSet set_;
  Step step_;
  std::vector<Step> excluded_;
  std::array<std::optional<Side>, 2> sides_;  ///< Positive, then negative.
};

}  // namespace drywood::grammar
