#include "tokenizer/word_scanner.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/compiler.hpp"
#include "tokenizer/tokenizer_description.hpp"
#include "tokenizer/unicode.hpp"

namespace drywood {
namespace {

/// The classes of characters that the patterns tell apart, each as one bit.
namespace classes {
constexpr unsigned upper = 1;
constexpr unsigned lower = 2;
constexpr unsigned caseless = 4;
constexpr unsigned mark = 8;
constexpr unsigned digit = 16;
constexpr unsigned blank = 32;  ///< White space other than a line break.
constexpr unsigned line_break = 64;
constexpr unsigned symbol = 128;

constexpr unsigned letter = upper | lower | caseless;
constexpr unsigned space = blank | line_break;

constexpr std::array<std::uint8_t, 0x80> of_ascii = [] {
  std::array<std::uint8_t, 0x80> table{};
  for (std::size_t code = 0; code < table.size(); ++code) {
    table[code] = code >= 'A' && code <= 'Z'                      ? upper
                  : code >= 'a' && code <= 'z'                    ? lower
                  : code >= '0' && code <= '9'                    ? digit
                  : code == '\r' || code == '\n'                  ? line_break
                  : code == ' ' || (code >= '\t' && code <= '\r') ? blank
                                                                  : symbol;
  }
  return table;
}();

unsigned of_code(char32_t code) noexcept {
  const bool ideograph = code >= 0x4E00 && code <= 0x9FFF;
  const bool hangul = code >= 0xAC00 && code <= 0xD7A3;
  if (ideograph || hangul) return caseless;
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(code));
  if (category == UTF8PROC_CATEGORY_LL) return lower;
  if (category == UTF8PROC_CATEGORY_LU || category == UTF8PROC_CATEGORY_LT) return upper;
  if (category == UTF8PROC_CATEGORY_LM || category == UTF8PROC_CATEGORY_LO) return caseless;
  if (category >= UTF8PROC_CATEGORY_MN && category <= UTF8PROC_CATEGORY_ME) return mark;
  if (category >= UTF8PROC_CATEGORY_ND && category <= UTF8PROC_CATEGORY_NO) return digit;
  return is_white_space(code) ? blank : symbol;
}
}  // namespace classes

/// The classes of 64 bytes, with a bit for each byte. Finding their words by arithmetic on those
/// bits is several times as fast as a branch for each character, which is often mispredicted.
struct AsciiWindow {
  static constexpr std::size_t size = 64;

  /// It reads one byte more than `size`.
  explicit AsciiWindow(const char* text) noexcept {
    // Each class has a code of three bits, and the compiler finds those with vectors.
    std::array<char, size> codes;
    for (std::size_t i = 0; i < size; ++i) {
      const auto byte = static_cast<std::uint8_t>(text[i]);
      const auto in = [](int value, int first, int last, std::uint8_t code) -> std::uint8_t {
        return static_cast<std::uint8_t>(value - first) <= last - first ? code : 0;
      };
      const std::uint8_t contraction = in(byte, '\'', '\'', 7) & in(text[i + 1], 'A', 0xFF, 7);
      const std::uint8_t breaks = in(byte, '\n', '\n', 3) | in(byte, '\r', '\r', 3);
      codes[i] =
          static_cast<char>(in(byte, 'a', 'z', 1) | in(byte, '0', '9', 2) | in(byte, 'A', 'Z', 3) |
                            in(byte, ' ', ' ', 4) | (in(byte, '\t', '\r', 5) ^ breaks) |
                            in(byte, 0x80, 0xFF, 7) | contraction);
    }
    std::uint64_t ones = 0;
    std::uint64_t twos = 0;
    std::uint64_t fours = 0;
    DRYWOOD_UNROLL(8)
    for (std::size_t i = 0; i < size; i += 8) {
      const auto gather = [&](int bit) {
        return (load_eight(&codes[i]) >> bit & every_byte(1)) * 0x0102040810204080 >> 56 << i;
      };
      ones |= gather(0);
      twos |= gather(1);
      fours |= gather(2);
    }
    letters = ones & ~fours;
    capitals = letters & twos;
    digits = twos & ~ones & ~fours;
    symbols = ~(ones | twos | fours);
    others = ones & twos & fours;
    spaces = fours & ~ones & ~twos;
    blanks = fours & ~twos;
    line_breaks = fours & twos & ~ones;
  }

  static std::uint64_t first_of(std::uint64_t runs) noexcept { return runs & ~(runs << 1); }

  std::uint64_t gpt2_starts(const WordScanner& rules) const noexcept {
    const std::uint64_t white = blanks | line_breaks;
    const std::uint64_t apart = rules.digits == 1 ? digits : 0;
    const std::uint64_t runs = first_of(letters) | first_of(digits) | first_of(symbols);
    return (runs & ~(spaces << 1)) | apart | first_of(white) | (white & ~((white | apart) >> 1));
  }

  /// It may add to `others`.
  std::uint64_t llama3_starts(const WordScanner& rules) noexcept {
    const std::uint64_t symbol_starts = first_of(symbols) & ~(spaces << 1);
    std::uint64_t starts = symbol_starts | (first_of(letters) & ~((blanks | symbol_starts) << 1));
    if (rules.digits == 1) starts |= digits;
    const std::uint64_t third_digits = digits & digits << 1 & digits << 2;
    for (std::uint64_t group = first_of(digits); group != 0; group = group << 3 & third_digits) {
      starts |= group;
    }
    // The carry of a sum runs through the line breaks that follow symbols.
    const std::uint64_t trailing = line_breaks & ~(line_breaks + (line_breaks & symbols << 1));
    std::uint64_t before_break = 0;
    for (std::uint64_t next = blanks & line_breaks >> 1; next != 0; next = blanks & next >> 1) {
      before_break |= next;
    }
    const std::uint64_t white = blanks | line_breaks;
    starts |= first_of(white & ~trailing) | (blanks & ~before_break & line_breaks << 1) |
              (blanks & ~(white >> 1));
    if (rules.style != WordScanner::Style::cased) return starts;
    others |= symbols & trailing << 1;  // A slash there would belong to the word before.
    return starts | (capitals & (letters & ~capitals) << 1);
  }

  /// Where words start, given that one does at the first byte. That one is left out, and so are
  /// those that could depend on `others` or on what follows the window.
  std::uint64_t word_starts(const WordScanner& rules) noexcept {
    const std::uint64_t starts =
        rules.style == WordScanner::Style::gpt2 ? gpt2_starts(rules) : llama3_starts(rules);
    const std::uint64_t certain = (others - 1) & ~others & ~(blanks | line_breaks);
    return starts & ~std::uint64_t{1} & ~std::uint64_t{0} >> std::countl_zero(certain | 1);
  }

  std::uint64_t letters, capitals, digits, symbols, spaces, blanks, line_breaks;
  std::uint64_t others;  ///< What is not ASCII, and apostrophes that may begin a contraction.
};

/// Each function takes a position in the text, and most return where something that begins there
/// ends.
class WordMatcher {
 public:
  WordMatcher(const WordScanner& rules, std::string_view text) noexcept
      : rules_(rules),
        text_(text),
        letters_(classes::letter | (rules.marks_are_letters ? classes::mark : 0)),
        symbols_(classes::symbol | (rules.marks_are_letters ? 0 : classes::mark)) {}

  std::size_t word(std::size_t at) const noexcept {
    return rules_.style == WordScanner::Style::gpt2 ? gpt2_word(at) : llama3_word(at);
  }

 private:
  struct Character {
    unsigned kind;  ///< 0 at the end of the text.
    std::size_t end;
  };

  DRYWOOD_ALWAYS_INLINE Character read(std::size_t at) const noexcept {
    if (at == text_.size()) return {0, at};
    const auto lead = static_cast<unsigned char>(text_[at]);
    return lead < 0x80 ? Character{classes::of_ascii[lead], at + 1} : read_wide(at);
  }

  DRYWOOD_FLATTEN Character read_wide(std::size_t at) const noexcept {
    // These begin the commonest ideographs, U+5000 to U+9FFF.
    if (text_[at] >= '\xE5' && text_[at] <= '\xE9') return {classes::caseless, at + 3};
    const Utf8Char next = read_utf8(text_.substr(at));
    return {classes::of_code(next.code), at + next.size};
  }

  DRYWOOD_ALWAYS_INLINE std::size_t run(std::size_t at, unsigned kinds) const noexcept {
    for (Character next = read(at); (next.kind & kinds) != 0; next = read(at)) at = next.end;
    return at;
  }

  /// Returns `at` if there is none.
  std::size_t contraction(std::size_t at) const noexcept {
    if (!rules_.contractions || at + 1 >= text_.size() || text_[at] != '\'') return at;
    const bool any_case = rules_.style != WordScanner::Style::gpt2;
    const auto letter = [&](std::size_t i) {
      return at + i < text_.size() ? text_[at + i] | (any_case ? 0x20 : 0) : 0;
    };
    const int first = letter(1);
    if (first == 's' || first == 't' || first == 'm' || first == 'd') return at + 2;
    if (any_case && text_.substr(at + 1).starts_with("\xC5\xBF")) return at + 3;  // The long s.
    const bool two =
        first == 'l' ? letter(2) == 'l' : (first == 'r' || first == 'v') && letter(2) == 'e';
    return two ? at + 3 : at;
  }

  /// `\s*[\r\n]+|\s+(?!\S)|\s+`, of which GPT-2 lacks the first.
  std::size_t spaces(std::size_t at) const noexcept {
    const std::size_t begin = at;
    std::size_t last = at;
    std::size_t line_end = 0;
    Character next = read(at);
    for (; (next.kind & classes::space) != 0; next = read(at)) {
      last = at;
      at = next.end;
      if (next.kind == classes::line_break) line_end = at;
    }
    const bool gpt2 = rules_.style == WordScanner::Style::gpt2;
    if (!gpt2 && line_end != 0) return line_end;
    const bool ends = next.kind == 0 || (gpt2 && rules_.digits == 1 && next.kind == classes::digit);
    return ends || last == begin ? at : last;
  }

  std::size_t gpt2_word(std::size_t at) const noexcept {
    if (const std::size_t end = contraction(at); end != at) return end;
    const bool spaced = text_[at] == ' ';
    const Character first = read(at + (spaced ? 1 : 0));
    if ((first.kind & letters_) != 0) return run(first.end, letters_);
    if ((first.kind & symbols_) != 0) return run(first.end, symbols_);
    if (first.kind != classes::digit) return spaces(at);
    if (rules_.digits == 0) return run(first.end, classes::digit);
    return spaced ? at + 1 : first.end;
  }

  /// Capitals and then small letters, where marks and letters without case count as either.
  std::size_t cased_letters(std::size_t at) const noexcept {
    constexpr unsigned either = classes::caseless | classes::mark;
    std::size_t could_be_small = 0;
    Character next = read(at);
    for (; (next.kind & (classes::upper | either)) != 0; next = read(at)) {
      at = next.end;
      if (next.kind != classes::upper) could_be_small = at;
    }
    if (next.kind == classes::lower) return run(next.end, classes::lower | either);
    return could_be_small != 0 ? could_be_small : at;
  }

  std::size_t llama3_word(std::size_t at) const noexcept {
    const bool cased = rules_.style == WordScanner::Style::cased;
    if (const std::size_t end = cased ? at : contraction(at); end != at) return end;
    const unsigned letters = letters_ | (cased ? classes::mark : 0);
    const Character first = read(at);
    if ((first.kind & letters) != 0) {
      return cased ? contraction(cased_letters(at)) : run(first.end, letters);
    }
    if (first.kind == classes::line_break) return spaces(at);
    Character second = read(first.end);
    if (first.kind == classes::digit) {
      at = first.end;
      for (unsigned count = 1; count < rules_.digits && second.kind == classes::digit; ++count) {
        at = second.end;
        second = read(at);
      }
      return at;
    }
    if ((second.kind & letters) != 0) {
      return cased ? contraction(cased_letters(first.end)) : run(second.end, letters);
    }
    if (first.kind == classes::blank && (text_[at] != ' ' || (second.kind & symbols_) == 0)) {
      return spaces(at);
    }
    at = (second.kind & symbols_) != 0 ? run(second.end, symbols_) : first.end;
    const auto trails = [&](char byte) {
      return byte == '\n' || byte == '\r' || (cased && byte == '/');
    };
    while (at < text_.size() && trails(text_[at])) ++at;
    return at;
  }

  WordScanner rules_;
  std::string_view text_;
  unsigned letters_;
  unsigned symbols_;
};

}  // namespace

std::optional<WordScanner> WordScanner::of(std::string_view pattern) noexcept {
  if (pattern == byte_level_pattern) return WordScanner{};
  if (pattern == llama3_pattern) return WordScanner{Style::llama3, 3};
  if (pattern == qwen2_pattern) return WordScanner{Style::llama3, 1};
  if (pattern == qwen35_pattern) return WordScanner{Style::llama3, 1, true};
  if (pattern == gpt4o_pattern) return WordScanner{Style::cased, 3};
  if (pattern == tekken_pattern) return WordScanner{Style::cased, 1, false, false};
  return std::nullopt;
}

WordEnds WordScanner::scan(std::string_view text, WordBatch& ends) const noexcept {
  const WordMatcher matcher(*this, text);
  std::size_t count = 0;
  for (std::size_t at = 0; at < text.size() && count + AsciiWindow::size <= ends.size();) {
    const std::string_view rest = text.substr(at);
    std::size_t resume = at + 1;  // Words are matched one by one up to here.
    if (rest.size() >= 8 && (load_eight(rest.data()) & every_byte(0x80)) == 0) {
      std::array<char, AsciiWindow::size + 1> padded;
      if (rest.size() < padded.size()) {
        padded.fill('\x80');
        std::memcpy(padded.data(), rest.data(), rest.size());
      }
      AsciiWindow window(rest.size() < padded.size() ? padded.data() : rest.data());
      const std::size_t base = at;
      for (std::uint64_t starts = window.word_starts(*this); starts != 0; starts &= starts - 1) {
        ends[count++] = at = base + static_cast<std::size_t>(std::countr_zero(starts));
      }
      if (window.others != 0) resume += static_cast<std::size_t>(std::countr_zero(window.others));
    }
    while (at < std::min(resume, text.size()) && count < ends.size()) {
      ends[count++] = at = matcher.word(at);
    }
  }
  return {ends.data(), count};
}

}  // namespace drywood
