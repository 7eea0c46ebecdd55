#include "numbers.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <cstdlib>

#include "failure.hpp"

namespace drywood::cli {
namespace {

/// NaN, which no range holds, unless all of the text is a number.
double real_or_nan(const std::string& text) {
  char* end = nullptr;
  const double value = std::strtod(text.c_str(), &end);
  return text.empty() || *end != '\0' ? std::nan("") : value;
}

}  // namespace

std::string WholeRange::describe() const {
  return fmt::format("a whole number from {} to {}", least, most);
}

std::string RealRange::describe() const {
  return fmt::format("a number from {} to {}", least, most);
}

std::uint64_t parse_whole(std::string_view text, WholeRange range) {
  std::uint64_t value = 0;
  const char* end = text.data() + text.size();
  const auto result = std::from_chars(text.data(), end, value);
  if (result.ec != std::errc() || result.ptr != end || !range.holds(value)) {
    fail("expected {}, found \"{}\"", range.describe(), text);
  }
  return value;
}

double parse_real(const std::string& text, RealRange range) {
  const double value = real_or_nan(text);
  if (!range.holds(value)) fail("expected {}, found \"{}\"", range.describe(), text);
  return value;
}

std::uint64_t parse_size(const std::string& text) {
  const std::size_t digits = std::min(text.find_first_not_of("0123456789."), text.size());
  double bytes = real_or_nan(text.substr(0, digits));
  std::string_view unit = std::string_view(text).substr(digits);
  if (unit.ends_with('B')) unit.remove_suffix(1);
  if (!unit.empty()) {
    const int letter = std::toupper(static_cast<unsigned char>(unit[0]));
    const std::size_t step = std::string_view("KMGT").find(static_cast<char>(letter));
    unit.remove_prefix(1);
    const bool known = step != std::string_view::npos && (unit.empty() || unit == "i");
    bytes *= known ? std::pow(unit.empty() ? 1000.0 : 1024.0, step + 1) : std::nan("");
  }
  if (!RealRange{1, 0x1p46}.holds(bytes)) {
    fail("expected a size from 1 to 64Ti, such as 64M or 1.5Gi, found \"{}\"", text);
  }
  return static_cast<std::uint64_t>(std::llround(bytes));
}

}  // namespace drywood::cli
