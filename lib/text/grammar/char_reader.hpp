// Turns bytes into characters, one byte at a time, because a token may end inside a character or
// inside a JSON escape. While a character is unfinished, the reader tells which ones it could still
// become, so that a parser can refuse the first byte that leads nowhere.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "grammar/char_set.hpp"

namespace drywood::grammar {

constexpr std::string_view json_spaces = " \t\n\r";
constexpr ByteFilter json_value_starts("ntf\"[{-0123456789");
/// What else may stand between the parts of a JSON text, but for whitespace.
constexpr ByteFilter json_marks("\":,]}");

constexpr bool is_digit(int c) { return c >= '0' && c <= '9'; }
constexpr bool is_letter(int c) { return (c | 0x20) >= 'a' && (c | 0x20) <= 'z'; }
constexpr bool is_json_space(int c) { return c == ' ' || c == '\n' || c == '\t' || c == '\r'; }

/// -1 for any other character.
constexpr int hex_value(int c) {
  if (is_digit(c)) return c - '0';
  return (c | 0x20) >= 'a' && (c | 0x20) <= 'f' ? (c | 0x20) - 'a' + 10 : -1;
}

constexpr char32_t join_surrogates(char32_t high, char32_t low) {
  return 0x10000 + ((high - first_surrogate) << 10) + (low - first_low_surrogate);
}

class CharReader {
 public:
  enum class Outcome : std::uint8_t { invalid, unfinished, character, closing_quote };

  /// For plain UTF-8.
  Outcome read(std::uint8_t byte) noexcept {
    if (mode_ == Mode::between) {
      if (byte < 0x80) return finish(byte);
      if (byte < 0xC2 || byte > 0xF4) return Outcome::invalid;
      size_ = left_ = byte < 0xE0 ? 1 : byte < 0xF0 ? 2 : 3;
      value_ = byte & (0x3FU >> left_);
      return go_on(Mode::utf8);
    }
    if ((byte & 0xC0) != 0x80) return Outcome::invalid;
    value_ = value_ << 6 | (byte & 0x3FU);
    return --left_ == 0 ? finish(value_) : go_on_if_possible();
  }

  /// For the inside of a JSON string.
  Outcome read_json(std::uint8_t byte) noexcept {
    switch (mode_) {
      case Mode::between:
        escaped_ = byte == '\\';
        if (escaped_) return go_on(Mode::backslash);
        if (byte == '"') return Outcome::closing_quote;
        return byte < 0x20 ? Outcome::invalid : read(byte);
      case Mode::utf8: return read(byte);
      case Mode::backslash: return read_escape(byte);
      case Mode::low_backslash: return byte == '\\' ? go_on(Mode::low_u) : Outcome::invalid;
      case Mode::low_u: return byte == 'u' ? go_on(Mode::low_hex) : Outcome::invalid;
      default: return read_hex(byte);
    }
  }

  bool between_characters() const noexcept { return mode_ == Mode::between; }
  /// After `Outcome::character`.
  char32_t character() const noexcept { return value_; }
  /// Whether the last character, finished or not, began with a backslash.
  bool escaped() const noexcept { return escaped_; }

  /// What an unfinished character can become. Either range may be empty.
  std::array<CharRange, 2> possible() const noexcept {
    if (mode_ == Mode::backslash) return {all_chars, {}};
    const unsigned bits = left_ * (mode_ == Mode::utf8 ? 6U : 4U);
    const CharRange span{value_ << bits, ((value_ + 1) << bits) - 1};
    if (mode_ == Mode::utf8) {
      const char32_t least = size_ == 1 ? 0x80 : size_ == 2 ? 0x800 : 0x10000;
      return {span.overlap({least, last_char}).without_surrogates(), {}};
    }
    const CharRange lows{first_low_surrogate, last_surrogate};
    if (mode_ != Mode::hex) return {pairs({high_, high_}, span.overlap(lows)), {}};
    return {span.without_surrogates(),
            pairs(span.overlap({first_surrogate, first_low_surrogate - 1}), lows)};
  }

 private:
  /// The `low` modes read the second escape of a surrogate pair.
  enum class Mode : std::uint8_t { between, utf8, backslash, hex, low_backslash, low_u, low_hex };

  static CharRange pairs(CharRange highs, CharRange lows) noexcept {
    if (highs.empty() || lows.empty()) return {};
    return {join_surrogates(highs.first, lows.first), join_surrogates(highs.last, lows.last)};
  }

  Outcome finish(char32_t c) noexcept {
    value_ = c;
    mode_ = Mode::between;
    return Outcome::character;
  }

  Outcome go_on(Mode mode) noexcept {
    mode_ = mode;
    return Outcome::unfinished;
  }

  Outcome go_on_if_possible() const noexcept {
    const auto [first, second] = possible();
    return first.empty() && second.empty() ? Outcome::invalid : Outcome::unfinished;
  }

  Outcome begin_hex(Mode mode) noexcept {
    value_ = 0;
    left_ = 4;
    return go_on(mode);
  }

  Outcome read_escape(std::uint8_t byte) noexcept {
    switch (byte) {
      case '"':
      case '\\':
      case '/': return finish(byte);
      case 'b': return finish('\b');
      case 'f': return finish('\f');
      case 'n': return finish('\n');
      case 'r': return finish('\r');
      case 't': return finish('\t');
      case 'u': return begin_hex(Mode::hex);
      default: return Outcome::invalid;
    }
  }

  Outcome read_hex(std::uint8_t byte) noexcept {
    if (hex_value(byte) < 0) return Outcome::invalid;
    value_ = value_ << 4 | static_cast<char32_t>(hex_value(byte));
    if (--left_ > 0) return go_on_if_possible();
    // The first two digits have shown that a surrogate is of the right half.
    if (mode_ == Mode::low_hex) return finish(join_surrogates(high_, value_));
    if (!is_surrogate(value_)) return finish(value_);
    high_ = static_cast<char16_t>(value_);
    return begin_hex(Mode::low_backslash);
  }

  char32_t value_ = 0;
  char16_t high_ = 0;
  Mode mode_ = Mode::between;
  std::uint8_t left_ = 0;  ///< Bytes or digits still to come.
  std::uint8_t size_ = 0;  ///< Continuation bytes in all.
  bool escaped_ = false;
};

}  // namespace drywood::grammar
