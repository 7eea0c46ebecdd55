#include "tokenizer/unicode.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>

#include "base/compiler.hpp"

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

struct CodeRange {
  char32_t first;
  char32_t last;
};

/// The ranges must ascend.
bool is_in(std::span<const CodeRange> ranges, char32_t code) noexcept {
  if (code < ranges.front().first) return false;
  const auto range = std::partition_point(ranges.begin(), ranges.end(),
                                          [&](const CodeRange& one) { return one.last < code; });
  return range != ranges.end() && range->first <= code;
}

/// Where Unicode 15 has nonspacing marks, punctuation or format characters, and Unicode 8 has none.
constexpr std::array<CodeRange, 40> after_unicode_8 = {
    {{0x61D, 0x61D},     {0x7FD, 0x7FD},     {0x890, 0x8E2},     {0x9FD, 0x9FE},
     {0xA76, 0xA76},     {0xAFA, 0xAFF},     {0xB55, 0xB55},     {0xC04, 0xC3C},
     {0xC77, 0xC77},     {0xC84, 0xC84},     {0xD00, 0xD00},     {0xD3B, 0xD3C},
     {0xD81, 0xD81},     {0xEBA, 0xEBA},     {0xECE, 0xECE},     {0x180F, 0x1886},
     {0x1ABF, 0x1ACE},   {0x1B7D, 0x1B7E},   {0x1DF6, 0x1DFB},   {0x2E43, 0x2E5D},
     {0xA82C, 0xA82C},   {0xA8C5, 0xA8C5},   {0xA8FF, 0xA8FF},   {0xA9BD, 0xA9BD},
     {0x10D24, 0x10F89}, {0x11070, 0x11074}, {0x110C2, 0x110CD}, {0x111CF, 0x111CF},
     {0x1123E, 0x11241}, {0x1133B, 0x1133B}, {0x11438, 0x1145E}, {0x11660, 0x1166C},
     {0x116B9, 0x116B9}, {0x1182F, 0x11FFF}, {0x12FF1, 0x13455}, {0x16E97, 0x16F4F},
     {0x16FE2, 0x16FE4}, {0x1CF00, 0x1CF46}, {0x1E000, 0x1E4EF}, {0x1E944, 0x1E95F}}};

constexpr std::array<CodeRange, 41> after_unicode_9 = {
    {{0x7FD, 0x7FD},     {0x898, 0x8D3},     {0x9FE, 0x9FE},     {0xAFA, 0xAFF},
     {0xB55, 0xB55},     {0xC04, 0xC3C},     {0xCF3, 0xD00},     {0xD3B, 0xD3C},
     {0xD81, 0xD81},     {0xEBA, 0xEBA},     {0xECE, 0xECE},     {0x1715, 0x1715},
     {0x180F, 0x180F},   {0x1ABF, 0x1ACE},   {0x1CF7, 0x1CF7},   {0x1DF6, 0x1DFA},
     {0x32FF, 0x32FF},   {0xA7F2, 0xA7F4},   {0xA82C, 0xA82C},   {0xA8FF, 0xA8FF},
     {0xAB69, 0xAB69},   {0x10781, 0x107BA}, {0x10D24, 0x10F85}, {0x11070, 0x11074},
     {0x110C2, 0x110C2}, {0x11145, 0x11146}, {0x111C9, 0x111C9}, {0x111CE, 0x111CF},
     {0x11241, 0x11241}, {0x1133B, 0x1133B}, {0x1145E, 0x1145E}, {0x1182C, 0x11A99},
     {0x11D31, 0x11F42}, {0x13440, 0x13455}, {0x16F4F, 0x16F4F}, {0x16F7F, 0x16F87},
     {0x16FE4, 0x16FF1}, {0x1CF00, 0x1CF46}, {0x1E030, 0x1E4EF}, {0x1F16C, 0x1F16C},
     {0x1FBF0, 0x1FBF9}}};

}  // namespace

DRYWOOD_FLATTEN std::size_t well_formed_prefix(std::string_view text) noexcept {
  std::size_t at = skip_ascii(text, 0);
  while (at < text.size()) {
    const Utf8Char next = read_utf8(text.substr(at));
    if (!next.valid) break;
    at = next.size == 1 ? skip_ascii(text, at) : at + next.size;
  }
  return at;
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
  if (code < 0xA0) return (code >= '\t' && code <= '\r') || code == ' ' || code == 0x85;
  const utf8proc_category_t category = category_of(code);
  return category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP;
}

std::size_t skip_spaces_back(std::string_view text, std::size_t at, std::size_t floor) {
  while (at > floor) {
    const Utf8Char last = read_last_utf8(text.substr(0, at));
    if (!is_white_space(last.code)) break;
    at -= last.size;
  }
  return at;
}

std::size_t skip_spaces_ahead(std::string_view text, std::size_t at) {
  while (at < text.size()) {
    const Utf8Char next = read_utf8(text.substr(at));
    if (!is_white_space(next.code)) break;
    at += next.size;
  }
  return at;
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

bool is_stable_in_nfc(char32_t code) noexcept {
  if (code < 0x300 || (code >= 0x309B && code <= 0xA66E) || (code >= 0xAC00 && code <= 0xD7A3)) {
    return true;
  }
  static constexpr std::array<CodeRange, 11> others = {{{0x388, 0x482},
                                                        {0x48A, 0x590},
                                                        {0x5D0, 0x60F},
                                                        {0x61B, 0x64A},
                                                        {0x1E00, 0x1F70},
                                                        {0x2002, 0x20CF},
                                                        {0x232B, 0x2ADB},
                                                        {0x3000, 0x3029},
                                                        {0x3030, 0x3098},
                                                        {0xFE30, 0xFFFC},
                                                        {0x1F000, 0x1FAFF}}};
  return is_in(others, code);
}

std::size_t grapheme_size(std::string_view text) noexcept {
  Utf8Char last = read_utf8(text);
  std::size_t size = last.size;
  for (utf8proc_int32_t state = 0; size < text.size(); size += last.size) {
    const Utf8Char next = read_utf8(text.substr(size));
    if (((last.code | next.code) < 0x80 && last.code != '\r') ||
        utf8proc_grapheme_break_stateful(static_cast<utf8proc_int32_t>(last.code),
                                         static_cast<utf8proc_int32_t>(next.code), &state)) {
      break;
    }
    last = next;
  }
  return size;
}

bool is_after_unicode_9(char32_t code) noexcept { return is_in(after_unicode_9, code); }

bool is_mark(char32_t code) noexcept {
  const utf8proc_category_t category = category_of(code);
  if (code == 0x1CF2 || code == 0x1CF3) return true;  // They have become letters.
  return category >= UTF8PROC_CATEGORY_MN && category <= UTF8PROC_CATEGORY_ME &&
         !is_after_unicode_9(code);
}

bool is_nonspacing_mark(char32_t code) noexcept {
  if (code == 0x1734 || code == 0x111C9) return code == 0x1734;  // Their categories have changed.
  return category_of(code) == UTF8PROC_CATEGORY_MN && !is_in(after_unicode_8, code);
}

bool is_other(char32_t code) noexcept {
  const utf8proc_category_t category = category_of(code);
  return category >= UTF8PROC_CATEGORY_CC && category <= UTF8PROC_CATEGORY_CO &&
         !is_in(after_unicode_8, code);
}

bool is_punctuation(char32_t code) noexcept {
  if (code < 0x80) {
    const bool letter = (code | 0x20) >= 'a' && (code | 0x20) <= 'z';
    return !letter && code > ' ' && code < 0x7F && (code < '0' || code > '9');
  }
  if (code == 0x166D || code == 0x111C9) return true;  // Their categories have changed.
  const utf8proc_category_t category = category_of(code);
  return category >= UTF8PROC_CATEGORY_PC && category <= UTF8PROC_CATEGORY_PO &&
         !is_in(after_unicode_8, code);
}

bool is_ideograph(char32_t code) noexcept {
  static constexpr std::array<CodeRange, 7> blocks = {{{0x3400, 0x4DBF},
                                                       {0x4E00, 0x9FFF},
                                                       {0xF900, 0xFAFF},
                                                       {0x20000, 0x2A6DF},
                                                       {0x2A700, 0x2B81F},
                                                       {0x2B920, 0x2CEAF},
                                                       {0x2F800, 0x2FA1F}}};
  return is_in(blocks, code);
}

char32_t to_lower(char32_t code) noexcept {
  // The capitals of Unicode 16 and 17, which utf8proc may not know.
  static constexpr std::array<CodeRange, 6> before_their_lower = {{{0x1C89, 0x1C89},
                                                                   {0xA7CC, 0xA7CC},
                                                                   {0xA7CE, 0xA7CE},
                                                                   {0xA7D2, 0xA7D2},
                                                                   {0xA7D4, 0xA7D4},
                                                                   {0xA7DA, 0xA7DA}}};
  if (is_in(before_their_lower, code)) return code + 1;
  if (code == 0xA7CB) return 0x264;
  if (code == 0xA7DC) return 0x19B;
  if (code >= 0x10D50 && code <= 0x10D65) return code + 0x20;
  if (code >= 0x16EA0 && code <= 0x16EB8) return code + 0x1B;
  return static_cast<char32_t>(utf8proc_tolower(static_cast<utf8proc_int32_t>(code)));
}

char32_t byte_character(unsigned char byte) noexcept { return byte_alphabet.character[byte]; }

void append_byte_spelling(std::string& out, std::string_view bytes) {
  const std::size_t start = out.size();
  out.resize(start + 2 * bytes.size());
  char* end = &out[start];
  for (const char byte : bytes) {
    const char32_t code = byte_character(static_cast<unsigned char>(byte));
    end[0] = static_cast<char>(code < 0x80 ? code : 0xC0 | code >> 6);
    end[1] = static_cast<char>(0x80 | (code & 0x3F));
    end += code < 0x80 ? 1 : 2;
  }
  out.resize(static_cast<std::size_t>(end - out.data()));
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
