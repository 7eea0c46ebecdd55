// Small helpers for text.
#pragma once

#include <algorithm>
#include <charconv>
#include <optional>
#include <random>
#include <string>
#include <string_view>

#include "base/error.hpp"
#include "base/utf8.hpp"

namespace drywood {

inline std::string_view trimmed(std::string_view text) noexcept {
  constexpr std::string_view blank = " \t\r\n";
  text = text.substr(0, text.find_last_not_of(blank) + 1);
  return text.empty() ? text : text.substr(text.find_first_not_of(blank));
}

inline std::string ascii_lower(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return lower;
}

inline void replace_each(std::string& text, std::string_view old, std::string_view replacement) {
  std::string result;
  std::size_t start = 0;
  for (std::size_t at = 0; !old.empty() && (at = text.find(old, start)) != text.npos;) {
    result.append(text, start, at - start).append(replacement);
    start = at + old.size();
  }
  text = result.append(text, start);
}

/// Whether it can stand in a URL or a header as one word.
inline bool is_visible_ascii(std::string_view text) noexcept {
  return std::ranges::all_of(text, [](char c) { return c > ' ' && c <= '~'; });
}

/// Whether `text` is exactly so many lower-case hex digits.
inline bool is_hex(std::string_view text, std::size_t digits) noexcept {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == text.npos;
}

/// How many bytes at the start of `text` are valid UTF-8.
inline std::size_t valid_utf8_size(std::string_view text) noexcept {
  std::size_t size = 0;
  for (Utf8Char next; size < text.size() && (next = read_utf8(text.substr(size))).valid;) {
    size += next.size;
  }
  return size;
}

/// Nothing unless the whole text is a number that fits.
inline std::optional<std::uint64_t> parse_unsigned(std::string_view text, int base = 10) noexcept {
  std::uint64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, base);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

/// 32 random hex digits.
inline std::string random_id() {
  std::random_device device;
  return format_text("{:08x}{:08x}{:08x}{:08x}", device(), device(), device(), device());
}

}  // namespace drywood
