// Sets of Unicode characters, as sorted ranges. Surrogates are not characters: a range may span
// them, but it never begins or ends on one, so no range is empty.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "grammar/limits.hpp"

namespace drywood::grammar {

constexpr char32_t last_char = 0x10FFFF;
constexpr char32_t first_surrogate = 0xD800;
constexpr char32_t first_low_surrogate = 0xDC00;
constexpr char32_t last_surrogate = 0xDFFF;

constexpr bool is_surrogate(char32_t c) { return c >= first_surrogate && c <= last_surrogate; }
constexpr char32_t char_after(char32_t c) {
  return c == first_surrogate - 1 ? last_surrogate + 1 : c + 1;
}
constexpr char32_t char_before(char32_t c) {
  return c == last_surrogate + 1 ? first_surrogate - 1 : c - 1;
}

/// Both ends are included.
struct CharRange {
  char32_t first = 1;
  char32_t last = 0;

  constexpr bool empty() const { return first > last; }
  constexpr CharRange without_surrogates() const {
    return {is_surrogate(first) ? last_surrogate + 1 : first,
            is_surrogate(last) ? first_surrogate - 1 : last};
  }
  constexpr CharRange overlap(CharRange other) const {
    return {std::max(first, other.first), std::min(last, other.last)};
  }
  constexpr std::uint32_t size() const {
    const bool spans = first < first_surrogate && last > last_surrogate;
    return last - first + 1 - (spans ? last_surrogate - first_surrogate + 1 : 0);
  }
};

constexpr CharRange all_chars{0, last_char};

class CharSet {
 public:
  CharSet() = default;
  /// The ranges may overlap, and be in any order.
  explicit CharSet(std::vector<CharRange> ranges);

  CharSet complement() const;
  const std::vector<CharRange>& ranges() const noexcept { return ranges_; }

 private:
  std::vector<CharRange> ranges_;
};

/// A quick first test of bytes, which tells apart only those of ASCII. NUL shares one bit with all
/// the bytes above ASCII.
class ByteFilter {
 public:
  constexpr ByteFilter() = default;
  constexpr explicit ByteFilter(std::string_view bytes) {
    for (const char byte : bytes) add(static_cast<std::uint8_t>(byte));
  }
  static constexpr ByteFilter everything() {
    ByteFilter filter;
    filter.bits_.fill(~std::uint64_t{0});
    return filter;
  }

  constexpr bool passes(std::uint8_t byte) const {
    const unsigned bit = byte < 0x80 ? byte : 0;
    return (bits_[bit / 64] >> bit % 64 & 1) != 0;
  }

  constexpr ByteFilter operator|(ByteFilter other) const {
    other.bits_ = {bits_[0] | other.bits_[0], bits_[1] | other.bits_[1]};
    return other;
  }

  /// Lets the first byte of each of these characters pass.
  constexpr void add(CharRange chars) {
    if (chars.last >= 0x80) add(0);
    for (char32_t word = 0; word < 2; ++word) {
      const CharRange part = chars.overlap({64 * word, 64 * word + 63});
      if (!part.empty()) bits_[word] |= ~std::uint64_t{0} >> (64 - part.size()) << part.first % 64;
    }
  }

 private:
  constexpr void add(unsigned bit) { bits_[bit / 64] |= std::uint64_t{1} << bit % 64; }

  std::array<std::uint64_t, 2> bits_{};
};

/// Cuts the characters into ranges that lie wholly inside or outside each set. In rising order,
/// visits each range that is in any set, with the indices of those sets.
void partition(std::span<const CharSet* const> sets, Budget& budget,
               const std::function<void(CharRange, const std::vector<std::uint32_t>&)>& visit);

}  // namespace drywood::grammar
