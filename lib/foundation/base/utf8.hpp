// Reading and writing UTF-8 one character at a time.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace drywood {

constexpr char32_t replacement_character = 0xFFFD;

struct Utf8Char {
  char32_t code = replacement_character;
  /// At least 1. For bad input, the longest run that could have begun a character, which is the
  /// unit that Unicode, Python and Rust replace with one U+FFFD.
  std::size_t size = 1;
  bool valid = false;
  bool truncated = false;  ///< Not valid only because the text ended.
};

/// The first character of `text`, which must not be empty.
inline Utf8Char read_utf8(std::string_view text) noexcept {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return {lead, 1, true, false};
  if (lead < 0xC2 || lead > 0xF4) return {};
  const std::size_t size = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  // The second byte's range excludes overlong forms, surrogates and values past U+10FFFF.
  unsigned low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  unsigned high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  char32_t code = lead & (0x7FU >> size);
  for (std::size_t i = 1; i < size; ++i, low = 0x80, high = 0xBF) {
    if (i == text.size()) return {replacement_character, i, false, true};
    const auto byte = static_cast<unsigned char>(text[i]);
    if (byte < low || byte > high) return {replacement_character, i, false, false};
    code = code << 6 | (byte & 0x3FU);
  }
  return {code, size, true, false};
}

/// The last character of `text`, which must not be empty. A stray byte counts alone.
inline Utf8Char read_last_utf8(std::string_view text) noexcept {
  std::size_t at = text.size() - 1;
  while (at > 0 && text.size() - at < 4 && (text[at] & 0xC0) == 0x80) --at;
  const Utf8Char last = read_utf8(text.substr(at));
  return at + last.size == text.size() ? last : Utf8Char{};
}

inline void append_utf8(std::string& out, char32_t code) {
  if (code < 0x80) {
    out += static_cast<char>(code);
    return;
  }
  const int trail = code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  out += static_cast<char>(0xFF80U >> trail | code >> (6 * trail));
  for (int i = trail - 1; i >= 0; --i) out += static_cast<char>(0x80U | (code >> (6 * i) & 0x3FU));
}

}  // namespace drywood
