// A recursive descent parser for regular expressions. As in browsers, a brace or a bracket that
// begins nothing is a plain character, and so is any escaped punctuation.
#include <utf8proc.h>

#include <array>
#include <map>
#include <utility>

#include "grammar/regex.hpp"

namespace drywood::grammar {
namespace {

CharSet single_char(char32_t c) { return CharSet({{c, c}}); }

bool is_single_char(const CharSet& set) {
  return set.ranges().size() == 1 && set.ranges()[0].size() == 1;
}

/// The set of \d, \w or \s.
CharSet shorthand_class(char32_t letter) {
  if (letter == 'd') return CharSet({{'0', '9'}});
  if (letter == 'w') return CharSet({{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}});
  std::vector<CharRange> spaces{{'\t', '\r'}, {0x2000, 0x200A}, {0x2028, 0x2029}};
  for (const char32_t c : {0x20, 0xA0, 0x1680, 0x202F, 0x205F, 0x3000, 0xFEFF}) {
    spaces.push_back({c, c});
  }
  return CharSet(std::move(spaces));
}

/// The abbreviation of a general category, such as "L" or "Lu". Empty for any other name.
std::string_view category_abbreviation(std::string_view name) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 11> long_names{
      {{"Letter", "L"},
       {"Uppercase_Letter", "Lu"},
       {"Lowercase_Letter", "Ll"},
       {"Mark", "M"},
       {"Number", "N"},
       {"Decimal_Number", "Nd"},
       {"digit", "Nd"},
       {"Punctuation", "P"},
       {"Symbol", "S"},
       {"Separator", "Z"},
       {"Control", "Cc"}}};
  for (const auto& [spelled, abbreviation] : long_names) {
    if (name == spelled) return abbreviation;
  }
  return name.size() <= 2 ? name : std::string_view();
}

class RegexParser {
 public:
  RegexParser(std::string_view source, Budget& budget) : in_(source, "regex"), budget_(budget) {}

  Regex parse() {
    Regex regex = choice(0);
    if (!in_.done()) in_.reject("this parenthesis closes nothing");
    return regex;
  }

 private:
  using Op = Regex::Op;

  Regex choice(std::size_t depth) {
    in_.check_depth(depth);
    Regex result{.op = Op::choice};
    do {
      budget_.spend(32);
      Regex sequence;
      while (!in_.done() && in_.peek() != '|' && in_.peek() != ')') {
        sequence.parts.push_back(repeated(atom(depth)));
      }
      result.parts.push_back(std::move(sequence));
    } while (in_.skip("|"));
    return result;
  }

  Regex repeated(Regex part) {
    const auto repetition = in_.take_repetition();
    if (!repetition) return part;
    in_.skip("?");  // A lazy repetition matches the same texts.
    Regex result{.op = Op::repeat, .repetition = *repetition};
    result.parts.push_back(std::move(part));
    return result;
  }

  Regex atom(std::size_t depth) {
    budget_.spend(64);
    if (in_.take_repetition()) in_.reject("there is nothing to repeat");
    if (in_.skip("(")) return group(depth + 1);
    if (in_.skip("^") || in_.skip("\\A")) return {.op = Op::begin};
    if (in_.skip("$") || in_.skip("\\z") || in_.skip("\\Z")) return {.op = Op::end};
    if (in_.skip("\\b") || in_.skip("\\B")) unsupported("a word boundary");
    if (in_.skip(".")) {
      const CharSet line_ends({{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}});
      return {.op = Op::chars, .chars = line_ends.complement()};
    }
    return {.op = Op::chars, .chars = in_.skip("[") ? bracket() : member()};
  }

  Regex group(std::size_t depth) {
    Regex result;
    if (in_.skip("?=")) {
      result.op = Op::ahead;
    } else if (in_.skip("?!")) {
      result.op = Op::not_ahead;
    } else if (in_.skip("?<=") || in_.skip("?<!")) {
      unsupported("lookbehind");
    } else if (in_.skip("?<") || in_.skip("?P<")) {
      in_.take_while([](char c) { return is_letter(c) || is_digit(c) || c == '_'; });
      in_.expect(">");
    } else if (!in_.skip("?:") && in_.peek() == '?') {
      unsupported("a flag or a special group");
    }
    result.parts.push_back(choice(depth));
    in_.expect(")");
    return result;
  }

  CharSet bracket() {
    const bool negated = in_.skip("^");
    std::vector<CharRange> ranges;
    const auto add = [&](const CharSet& set) {
      budget_.spend(32 + 16 * set.ranges().size());
      ranges.insert(ranges.end(), set.ranges().begin(), set.ranges().end());
    };
    while (!in_.skip("]")) {
      if (in_.rest().starts_with("[:")) reject_posix_class();
      const CharSet from = member();
      add(from);
      if (in_.rest().starts_with("-]") || !in_.skip("-")) continue;
      const CharSet to = member();
      add(to);
      // Beside a class such as \w, a dash stands for itself.
      if (!is_single_char(from) || !is_single_char(to)) {
        add(single_char('-'));
      } else if (from.ranges()[0].first > to.ranges()[0].first) {
        in_.reject("the range runs backwards");
      } else {
        ranges.push_back({from.ranges()[0].first, to.ranges()[0].first});
      }
    }
    const CharSet set(std::move(ranges));
    return negated ? set.complement() : set;
  }

  /// ECMA-262 would read [[:alpha:]] as a few letters and a bracket, which no author means.
  void reject_posix_class() {
    Scanner ahead = in_;
    ahead.skip("[:");
    if (!ahead.take_while(is_letter).empty() && ahead.skip(":]")) unsupported("a POSIX class");
  }

  /// One character or one escape.
  CharSet member() {
    if (!in_.skip("\\")) return single_char(in_.take());
    const char32_t c = in_.take();
    switch (c) {
      case 'd':
      case 'w':
      case 's': return shorthand_class(c);
      case 'D':
      case 'W':
      case 'S': return shorthand_class(c | 0x20).complement();
      case 'p': return category();
      case 'P': return category().complement();
      case 'b': return single_char('\b');
      case 't': return single_char('\t');
      case 'n': return single_char('\n');
      case 'v': return single_char('\v');
      case 'f': return single_char('\f');
      case 'r': return single_char('\r');
      case 'x': return single_char(in_.take_hex(2));
      case 'u': return single_char(unicode_escape());
      default: break;
    }
    if (c == 'c' && is_letter(in_.peek())) return single_char(in_.take() % 32);
    if (c == '0' && !is_digit(in_.peek())) return single_char(0);
    if (is_digit(static_cast<int>(c)) || c == 'k') unsupported("a backreference");
    if (is_letter(static_cast<int>(c))) unsupported("this escape");
    return single_char(c);
  }

  char32_t unicode_escape() {
    const bool braced = in_.skip("{");
    char32_t c = in_.take_hex(braced ? std::max<std::size_t>(in_.rest().find('}'), 1) : 4);
    if (braced) in_.expect("}");
    if (c >= first_surrogate && c < first_low_surrogate && in_.skip("\\u")) {
      const char32_t low = in_.take_hex(4);
      if (low >= first_low_surrogate && low <= last_surrogate) c = join_surrogates(c, low);
    }
    if (is_surrogate(c)) unsupported("half of a surrogate pair");
    return c;
  }

  const CharSet& category() {
    in_.expect("{");
    const std::string_view name =
        category_abbreviation(in_.take_while([](char c) { return c != '}'; }));
    in_.expect("}");
    const auto [entry, added] = categories_.try_emplace(name);
    if (added && !name.empty()) entry->second = find_category(name);
    if (entry->second.ranges().empty()) unsupported("a property other than a general category");
    budget_.spend(4 * entry->second.ranges().size());
    return entry->second;
  }

  CharSet find_category(std::string_view name) {
    budget_.spend(300'000);
    std::vector<CharRange> ranges;
    int previous = -1;
    bool inside = false;
    for (char32_t c = 0; c <= last_char; ++c) {
      const auto code = static_cast<utf8proc_int32_t>(c);
      if (const int found = utf8proc_category(code); found != previous) {
        previous = found;
        inside = std::string_view(utf8proc_category_string(code)).starts_with(name);
        if (inside) ranges.push_back({c, c});
      }
      // From plane 4 on, all that lies between a plane's start and its last two characters is
      // alike.
      if (c >= 0x40000 && (c & 0xFFFF) == 0x1000) c |= 0xFFFD;
      if (inside) ranges.back().last = c;
    }
    return CharSet(std::move(ranges));
  }

  [[noreturn]] void unsupported(std::string_view what) const {
    in_.reject(format_text("{} is not supported", what), ErrorCode::unsupported);
  }

  Scanner in_;
  Budget& budget_;
  std::map<std::string_view, CharSet> categories_;
};

}  // namespace

Regex parse_regex(std::string_view source, Budget& budget) {
  return RegexParser(source, budget).parse();
}

}  // namespace drywood::grammar
