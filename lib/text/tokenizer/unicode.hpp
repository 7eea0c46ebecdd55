// Character classes, UTF-8 scanning and the byte-level alphabet.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

#include "base/utf8.hpp"

namespace drywood {

/// Streams reserve this much, so that the tokens of real vocabularies never make them allocate.
constexpr std::size_t reserved_token_bytes = 1024;

/// For work on eight bytes at a time. The first is the lowest, as all supported CPUs have it.
inline std::uint64_t load_eight(const char* at) noexcept {
  std::uint64_t bytes = 0;
  std::memcpy(&bytes, at, sizeof bytes);
  return bytes;
}

constexpr std::uint64_t every_byte(int value) noexcept {
  return 0x0101010101010101 * static_cast<std::uint64_t>(value);
}

/// Where the ASCII characters that begin at `at` end.
inline std::size_t skip_ascii(std::string_view text, std::size_t at) noexcept {
  while (text.size() - at >= 16 &&
         ((load_eight(&text[at]) | load_eight(&text[at + 8])) & every_byte(0x80)) == 0) {
    at += 16;
  }
  while (at < text.size() && (text[at] & 0x80) == 0) ++at;
  return at;
}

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

/// Where the white space that ends at `at` begins, but not before `floor`.
std::size_t skip_spaces_back(std::string_view text, std::size_t at, std::size_t floor);
/// Where the white space that begins at `at` ends.
std::size_t skip_spaces_ahead(std::string_view text, std::size_t at);

/// Unicode's definition of `\w`.
bool is_word_character(char32_t code) noexcept;

/// True for the common characters that NFC neither changes nor joins to the one before. For the
/// others it takes the full algorithm to tell.
bool is_stable_in_nfc(char32_t code) noexcept;

/// The length of the first extended grapheme cluster of `text`, which must not be empty.
std::size_t grapheme_size(std::string_view text) noexcept;

// The `tokenizers` library has the categories of Unicode 8, the normalization of Unicode 9 and the
// lower case of Unicode 17. Models are trained with that, so these functions follow it.

/// True for the marks and decomposable characters that came later, and for some others between
/// them that play no part in normalization.
bool is_after_unicode_9(char32_t code) noexcept;
bool is_mark(char32_t code) noexcept;
bool is_nonspacing_mark(char32_t code) noexcept;
/// A control, format or private-use character.
bool is_other(char32_t code) noexcept;
/// As BERT has it, with all of ASCII's symbols.
bool is_punctuation(char32_t code) noexcept;
/// As BERT has it, which leaves out U+2B820 to U+2B91F.
bool is_ideograph(char32_t code) noexcept;
/// The first character of the lower case, of which only that of U+0130 has a second.
char32_t to_lower(char32_t code) noexcept;

/// Byte-level vocabularies spell each byte as one visible character below this code point, as
/// GPT-2's `bytes_to_unicode` does.
constexpr char32_t byte_alphabet_end = 0x144;

char32_t byte_character(unsigned char byte) noexcept;
void append_byte_spelling(std::string& out, std::string_view bytes);

/// The inverse of `append_byte_spelling`. A spelling with a character outside the alphabet is
/// appended unchanged.
void append_spelled_bytes(std::string& out, std::string_view spelling);

}  // namespace drywood
