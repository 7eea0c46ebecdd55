#include "grammar/number_rule.hpp"

#include <algorithm>
#include <utility>

#include "grammar/char_reader.hpp"

namespace drywood::grammar {
namespace {

constexpr int fixed_places = 2 * max_number_digits;
constexpr int max_exponent_digits = 3;

using NumberPart = NumberSyntax::Part;

bool is_within(const Decimal& value, const NumberSet& set) {
  // Past the largest double, most JSON parsers fail or read infinity.
  constexpr int double_exponent = 309;
  if (value.exponent > double_exponent ||
      (value.exponent == double_exponent && value.digits > "17976931348623157")) {
    return false;
  }
  return (!set.min || compare(value, set.min->value) >= (set.min->exclusive ? 1 : 0)) &&
         (!set.max || compare(set.max->value, value) >= (set.max->exclusive ? 1 : 0));
}

}  // namespace

bool NumberSyntax::read(std::uint8_t byte) noexcept {
  if (is_digit(byte)) {
    if (part >= Part::exponent_mark) {
      if (exponent_digits == max_exponent_digits) return false;
      ++exponent_digits;
      exponent = static_cast<std::uint16_t>(exponent * 10 + byte - '0');
      part = Part::exponent;
      return true;
    }
    std::uint8_t& count = part == Part::fraction ? fraction_digits : whole_digits;
    if (part == Part::zero || count == max_number_digits) return false;
    ++count;
    if (part == Part::start) part = byte == '0' ? Part::zero : Part::whole;
  } else if (byte == '-' && part == Part::start && !negative) {
    negative = true;
  } else if (byte == '.' && (part == Part::zero || part == Part::whole)) {
    part = Part::fraction;
  } else if ((byte == 'e' || byte == 'E') && part < Part::exponent_mark && is_complete()) {
    part = Part::exponent_mark;
  } else if ((byte == '-' || byte == '+') && part == Part::exponent_mark) {
    negative_exponent = byte == '-';
    part = Part::exponent;
  } else {
    return false;
  }
  return true;
}

NumberRule::NumberRule(NumberSet set) : set_(std::move(set)) {
  const auto to_step = [](const Divisor& divisor) {
    return Step{divisor.units(), max_number_digits - 1 - divisor.exponent()};
  };
  const Divisor finest{1, -max_number_digits, -max_number_digits};
  const Divisor divisor = set_.multiple_of.value_or(finest);
  step_ = to_step(divisor);
  for (const Divisor& other : set_.not_multiple_of) {
    if (other.divides(divisor)) return;
    excluded_.push_back(to_step(other));
  }
  sides_ = {make_side(false), make_side(true)};
}

bool NumberRule::can_write(const Decimal& number) noexcept {
  return number.exponent <= max_number_digits &&
         static_cast<int>(number.digits.size()) - number.exponent <= max_number_digits;
}

// This and the two functions after it return false if the result cannot be written.
bool NumberRule::add(Fixed& value, std::uint64_t units, int place) noexcept {
  for (; units != 0 && place >= 0; --place, units /= 10) {
    units += value[place];
    value[place] = static_cast<std::uint8_t>(units % 10);
  }
  return units == 0;
}

bool NumberRule::round_up(Fixed& value, Step step) noexcept {
  std::uint8_t dropped = 0;
  for (int i = step.place + 1; i < fixed_places; ++i) dropped |= std::exchange(value[i], 0);
  if (dropped != 0 && !add(value, 1, step.place)) return false;
  if (step.units == 1) return true;
  std::uint64_t remainder = 0;
  for (int i = 0; i <= step.place; ++i) {
    remainder = remainder * 10 + value[i];
    if (remainder >= step.units) remainder %= step.units;
  }
  return remainder == 0 || add(value, step.units - remainder, step.place);
}

// Finds the magnitude nearest to the bound's that satisfies it.
bool NumberRule::to_fixed(const NumberSet::Bound& bound, bool upper, Fixed& value) noexcept {
  const Decimal& number = bound.value;
  const bool too_large = number.exponent > max_number_digits;
  value.fill(too_large ? 9 : 0);
  if (too_large) return upper;
  int place = max_number_digits - number.exponent;
  for (const char digit : number.digits) {
    if (place < fixed_places) value[place] = static_cast<std::uint8_t>(digit - '0');
    ++place;
  }
  const bool cut = place > fixed_places;
  if (!upper) return add(value, cut || bound.exclusive ? 1 : 0, fixed_places - 1);
  if (cut || !bound.exclusive) return true;
  for (place = fixed_places - 1; place >= 0 && value[place] == 0; --place) value[place] = 9;
  if (place >= 0) --value[place];
  return place >= 0;
}

NumberRule::Fixed NumberRule::place_digits(std::span<const char32_t> digits, int whole,
                                           std::uint8_t fill) {
  Fixed value{};
  auto* next = value.data() + (max_number_digits - whole);
  for (const char32_t digit : digits) *next++ = static_cast<std::uint8_t>(digit - '0');
  std::fill(next, value.data() + value.size(), fill);
  return value;
}

std::optional<NumberRule::Side> NumberRule::make_side(bool negative) const {
  const auto& inner = negative ? set_.max : set_.min;
  const auto& outer = negative ? set_.min : set_.max;
  const auto is_opposite = [&](const NumberSet::Bound& bound) {
    return !bound.value.digits.empty() && bound.value.negative != negative;
  };
  Side side;
  side.most.fill(9);
  if (outer && (is_opposite(*outer) || !to_fixed(*outer, true, side.most))) return {};
  if (inner && !is_opposite(*inner) && !to_fixed(*inner, false, side.least)) return {};
  side.unlimited = !outer && side.least == Fixed{};

  // A minus sign that could lead only to -0 would be a trap.
  Fixed first = side.least;
  if (negative && first == Fixed{}) first.back() = 1;
  if (!has_member(side, first, side.most)) return {};
  raise_to_member(side.least);
  return side;
}

// No excluded step divides `step_`, so runs of excluded multiples are short.
bool NumberRule::raise_to_member(Fixed& value) const noexcept {
  const auto divides = [&](Step step) {
    Fixed rounded = value;
    return round_up(rounded, step) && rounded == value;
  };
  if (!round_up(value, step_)) return false;
  while (std::any_of(excluded_.begin(), excluded_.end(), divides)) {
    if (!add(value, step_.units, step_.place)) return false;
  }
  return true;
}

bool NumberRule::has_member(const Side& side, Fixed from, const Fixed& to) const noexcept {
  if (from <= side.least) from = side.least;
  return from <= to && raise_to_member(from) && from <= to && from <= side.most;
}

bool NumberRule::has_exponent(const NumberSyntax& syntax, std::span<const char32_t> digits,
                              bool finished, Budget& budget) const {
  if (set_.multiple_of || !excluded_.empty()) return false;
  std::string text = syntax.negative ? "-" : "";
  for (const char32_t digit : digits) text += static_cast<char>(digit);
  Decimal value = Decimal::parse(text);
  if (value.digits.empty()) return is_within(value, set_);

  const int base = value.exponent - syntax.fraction_digits;
  const auto fits = [&](int exponent) {
    budget.spend(4);
    value.exponent = base + exponent;
    return is_within(value, set_);
  };
  const int free_digits = finished ? 0 : max_exponent_digits - syntax.exponent_digits;
  for (int more = 0, scale = 1; more <= free_digits; ++more, scale *= 10) {
    for (int size = syntax.exponent * scale; size < (syntax.exponent + 1) * scale; ++size) {
      if (fits(syntax.negative_exponent ? -size : size)) return true;
      if (syntax.part == NumberPart::exponent_mark && fits(-size)) return true;
    }
  }
  return false;
}

bool NumberRule::is_viable(const NumberSyntax& syntax, std::span<const char32_t> digits,
                           Budget& budget) const {
  const std::optional<Side>& side = sides_[syntax.negative ? 1 : 0];
  if (!side || (set_.digits_only && syntax.part >= NumberPart::fraction)) return false;
  if (syntax.part >= NumberPart::exponent_mark) return has_exponent(syntax, digits, false, budget);
  if (syntax.part == NumberPart::start) return true;
  // Zeros complete any number, if they are enough to make it a multiple.
  const int last_place = max_number_digits - 1 + syntax.fraction_digits;
  if (side->unlimited && step_.units == 1 && step_.place >= last_place && excluded_.empty()) {
    return true;
  }

  const int most_whole = syntax.part == NumberPart::whole ? max_number_digits : syntax.whole_digits;
  for (int whole = syntax.whole_digits; whole <= most_whole; ++whole) {
    budget.spend(search_cost());
    const Fixed from = place_digits(digits, whole, 0);
    if (from > side->most) break;
    if (has_member(*side, from, place_digits(digits, whole, 9))) return true;
  }
  return false;
}

bool NumberRule::accepts(const NumberSyntax& syntax, std::span<const char32_t> digits,
                         Budget& budget) const {
  if (syntax.part == NumberPart::exponent) return has_exponent(syntax, digits, true, budget);
  const std::optional<Side>& side = sides_[syntax.negative ? 1 : 0];
  budget.spend(search_cost());
  const Fixed value = place_digits(digits, syntax.whole_digits, 0);
  return side && has_member(*side, value, value);
}

bool NumberRule::takes_any_digits(const NumberSyntax& syntax, std::span<const char32_t> digits,
                                  int count) const {
  const std::optional<Side>& side = sides_[syntax.negative ? 1 : 0];
  const bool whole = syntax.part == NumberPart::whole;
  if (!side || (!whole && syntax.part != NumberPart::fraction)) return false;
  const int whole_digits = syntax.whole_digits + (whole ? count : 0);
  const int last_place = max_number_digits - 1 + (whole ? 0 : syntax.fraction_digits + count);
  return step_.units == 1 && step_.place >= last_place && excluded_.empty() &&
         whole_digits <= max_number_digits &&
         place_digits(digits, whole_digits, 0) >= side->least &&
         place_digits(digits, whole_digits, 9) <= side->most;
}

}  // namespace drywood::grammar
