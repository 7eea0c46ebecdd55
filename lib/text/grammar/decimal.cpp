#include "grammar/decimal.hpp"

#include <algorithm>
#include <numeric>

namespace drywood::grammar {
namespace {

/// Ten times this, plus a digit, fits 64 bits.
constexpr std::uint64_t max_divisor_units = 100'000'000'000'000'000;

}  // namespace

Decimal Decimal::parse(std::string_view text) {
  Decimal number;
  const std::size_t mark = std::min(text.find_first_of("eE"), text.size());
  for (const char c : text.substr(mark)) {
    if (c >= '0' && c <= '9')
      number.exponent = std::min(number.exponent * 10 + c - '0', 10'000'000);
  }
  if (text.find('-', mark) != std::string_view::npos) number.exponent = -number.exponent;

  bool in_fraction = false;
  for (const char c : text.substr(0, mark)) {
    if (c == '-') {
      number.negative = true;
    } else if (c == '.') {
      in_fraction = true;
    } else if (c != '0' || !number.digits.empty()) {
      number.digits += c;
      if (!in_fraction) ++number.exponent;
    } else if (in_fraction) {
      --number.exponent;
    }
  }
  number.digits.erase(number.digits.find_last_not_of('0') + 1);
  return number.digits.empty() ? Decimal{} : number;
}

int compare(const Decimal& a, const Decimal& b) noexcept {
  const auto sign = [](const Decimal& x) { return x.digits.empty() ? 0 : x.negative ? -1 : 1; };
  if (sign(a) != sign(b)) return sign(a) - sign(b);
  const int order = a.exponent != b.exponent ? a.exponent - b.exponent : a.digits.compare(b.digits);
  return sign(a) * order;
}

std::optional<Divisor> Divisor::of(const Decimal& number) {
  if (number.digits.size() > 17) return {};
  const int power = number.exponent - static_cast<int>(number.digits.size());
  Divisor divisor{std::stoull(number.digits), power, power};
  for (; divisor.rest % 2 == 0; divisor.rest /= 2) ++divisor.twos;
  for (; divisor.rest % 5 == 0; divisor.rest /= 5) ++divisor.fives;
  return divisor;
}

std::optional<Divisor> Divisor::common_multiple(const Divisor& other) const {
  const std::uint64_t factor = other.rest / std::gcd(rest, other.rest);
  if (rest > max_divisor_units / factor) return {};
  const Divisor result{rest * factor, std::max(twos, other.twos), std::max(fives, other.fives)};
  return result.units() == 0 ? std::nullopt : std::optional(result);
}

std::uint64_t Divisor::units() const noexcept {
  std::uint64_t value = rest;
  for (int i = exponent(); i < std::max(twos, fives); ++i) {
    value *= twos > fives ? 2 : 5;
    if (value > max_divisor_units) return 0;
  }
  return value;
}

}  // namespace drywood::grammar
