// Character classes, UTF-8 scanning and the byte-level alphabet.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "base/utf8.hpp"

namespace drywood {

/// Streams reserve this much, so that the tokens of real vocabularies never make them allocate.
constexpr std::size_t reserved_token_bytes = 1024;

/// The length of the longest start of `text` that is valid UTF-8.
std::size_t well_formed_prefix(std::string_view text) noexcept;

inline bool is_well_formed(std::string_view text) noexcept {
  return well_formed_prefix(text) == text.size();
}

/// How many bytes at the end of `text` begin a character without finishing it.
std::size_t unfinished_tail(std::string_view text) noexcept;

/// Appends `bytes`, with U+FFFD in place of whatever is not UTF-8.
void append_repaired(std::string& out, std::string_view bytes);

/// Unicode's White_Space property.
bool is_white_space(char32_t code) noexcept;

/// Unicode's definition of `\w`.
bool is_word_character(char32_t code) noexcept;

/// Byte-level vocabularies spell each byte as one visible character below this code point, as
/// GPT-2's `bytes_to_unicode` does.
constexpr char32_t byte_alphabet_end = 0x144;

void append_byte_spelling(std::string& out, std::string_view bytes);

/// The inverse of `append_byte_spelling`. A spelling with a character outside the alphabet is
/// appended unchanged.
void append_spelled_bytes(std::string& out, std::string_view spelling);

}  // namespace drywood
