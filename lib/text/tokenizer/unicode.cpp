#include "tokenizer/unicode.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdint>

namespace drywood {
namespace {

struct ByteAlphabet {
  std::array<char32_t, 256> character{};
  std::array<std::int16_t, byte_alphabet_end> byte{};  ///< -1 outside the alphabet.
};

constexpr ByteAlphabet byte_alphabet = [] {
  ByteAlphabet alphabet;
  alphabet.byte.fill(-1);
  char32_t spare = 0x100;
  for (char32_t byte = 0; byte < 256; ++byte) {
    const bool visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    alphabet.character[byte] = visible ? byte : spare++;
    alphabet.byte[alphabet.character[byte]] = static_cast<std::int16_t>(byte);
  }
  return alphabet;
}();

utf8proc_category_t category_of(char32_t code) noexcept {
  return utf8proc_category(static_cast<utf8proc_int32_t>(code));
}

}  // namespace

std::size_t well_formed_prefix(std::string_view text) noexcept {
  std::string_view rest = text;
  while (!rest.empty()) {
    const Utf8Char next = read_utf8(rest);
    if (!next.valid) break;
    rest.remove_prefix(next.size);
  }
  return text.size() - rest.size();
}

std::size_t unfinished_tail(std::string_view text) noexcept {
  if (text.empty()) return 0;
  const Utf8Char last = read_last_utf8(text);
  return last.truncated ? last.size : 0;
}

void append_repaired(std::string& out, std::string_view bytes) {
  while (true) {
    const std::size_t good = well_formed_prefix(bytes);
    out += bytes.substr(0, good);
    if (good == bytes.size()) return;
    append_utf8(out, replacement_character);
    bytes.remove_prefix(good + read_utf8(bytes.substr(good)).size);
  }
}

bool is_white_space(char32_t code) noexcept {
  if ((code >= '\t' && code <= '\r') || code == 0x85) return true;
  const utf8proc_category_t category = category_of(code);
  return category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP;
}

bool is_word_character(char32_t code) noexcept {
  const utf8proc_category_t category = category_of(code);
  // Letters, marks, decimal digits and letter numbers are one stretch of the enumeration.
  if (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) return true;
  const bool joiner = code == 0x200C || code == 0x200D;
  const bool enclosed_letter =
      (code >= 0x24B6 && code <= 0x24E9) || (code >= 0x1F130 && code <= 0x1F149) ||
      (code >= 0x1F150 && code <= 0x1F169) || (code >= 0x1F170 && code <= 0x1F189);
  return category == UTF8PROC_CATEGORY_PC || joiner || enclosed_letter;
}

void append_byte_spelling(std::string& out, std::string_view bytes) {
  for (const char byte : bytes) {
    append_utf8(out, byte_alphabet.character[static_cast<unsigned char>(byte)]);
  }
}

void append_spelled_bytes(std::string& out, std::string_view spelling) {
  const std::size_t start = out.size();
  for (std::string_view rest = spelling; !rest.empty();) {
    const Utf8Char next = read_utf8(rest);
    if (next.code >= byte_alphabet_end || byte_alphabet.byte[next.code] < 0) {
      out.resize(start);
      out += spelling;
      return;
    }
    out += static_cast<char>(byte_alphabet.byte[next.code]);
    rest.remove_prefix(next.size);
  }
}

}  // namespace drywood
