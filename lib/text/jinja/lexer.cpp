#include "jinja/lexer.hpp"

#include <algorithm>

#include "jinja/formatting.hpp"
#include "jinja/text.hpp"

namespace drywood::jinja {
namespace {

constexpr std::string_view digit_chars = "0123456789_";
constexpr std::string_view name_chars =
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";

// Removes a byte-order mark and one final line break, and converts line ends to LF.
std::string normalize_source(std::string_view source) {
  if (source.starts_with("\xEF\xBB\xBF")) source.remove_prefix(3);
  std::string clean;
  for (std::size_t i = 0; i < source.size(); ++i) {
    if (source.substr(i, 2) != "\r\n") clean += source[i] == '\r' ? '\n' : source[i];
  }
  if (clean.ends_with('\n')) clean.pop_back();
  return clean;
}

class Lexer {
 public:
  Lexer(std::string_view source, int& line) : rest_(source), line_(line) {}

  std::vector<Lexeme> run() && {
    while (!rest_.empty()) {
      std::size_t at = rest_.find('{');
      while (at != npos && !one_of(at + 1, "{%#")) at = rest_.find('{', at + 1);
      text_before(at);
      if (at != npos) tag();
    }
    emit(Lex::end, "");
    return std::move(lexemes_);
  }

 private:
  bool one_of(std::size_t at, std::string_view chars) const {
    return at < rest_.size() && chars.find(rest_[at]) != npos;
  }

  std::size_t after(std::size_t at, std::string_view chars) const {
    return std::min(rest_.find_first_not_of(chars, at), rest_.size());
  }

  std::size_t after_space(std::size_t at) const {
    while (at < rest_.size()) {
      const Utf8Char next = read_utf8(rest_.substr(at));
      if (!is_space(next.code)) break;
      at += next.size;
    }
    return at;
  }

  std::string_view take(std::size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(taken.size());
    line_ += static_cast<int>(std::count(taken.begin(), taken.end(), '\n'));
    if (!taken.empty()) line_start_ = taken.ends_with('\n');
    return taken;
  }

  bool skip(std::string_view expected) {
    return rest_.starts_with(expected) && !take(expected.size()).empty();
  }

  void emit(Lex kind, std::string_view text) {
    lexemes_.push_back({kind, line_, std::string(text)});
  }

  // Emits the text before the tag at `at`, less the white space that the tag removes.
  void text_before(std::size_t at) {
    std::string_view text = rest_.substr(0, at);
    if (at != npos && one_of(at + 2, "-")) {
      text = strip(budget_, text, Side::right).bytes;
    } else if (at != npos && !one_of(at + 1, "{") && !one_of(at + 2, "+")) {
      const std::size_t last_line = text.rfind('\n') + 1;
      if ((last_line > 0 || line_start_) && after_space(last_line) == at) {
        text = text.substr(0, last_line);
      }
    }
    if (!text.empty()) emit(Lex::text, text);
    take(at);
  }

  // Takes the end of a tag if it comes next, with the white space that it removes.
  bool close(std::string_view delimiter) {
    const bool block = delimiter != "}}";
    const bool sign = one_of(0, block ? "-+" : "-");
    if (!rest_.substr(sign ? 1 : 0).starts_with(delimiter)) return false;
    const char first = take(sign ? 3 : 2)[0];
    if (first == '-') take(after_space(0));
    if (block && !sign) skip("\n");
    return true;
  }

  // Where the closing delimiter begins, if the tag at `at` is a block with only `word` in it.
  std::size_t lone_word_end(std::size_t at, std::string_view word) const {
    if (rest_.substr(at, 2) != "{%") return npos;
    at = after_space(at + (one_of(at + 2, "-+") ? 3 : 2));
    if (!rest_.substr(at).starts_with(word)) return npos;
    at = after_space(at + word.size());
    return rest_.substr(at + (one_of(at, "-+") ? 1 : 0)).starts_with("%}") ? at : npos;
  }

  void tag() {
    if (const std::size_t end = lone_word_end(0, "raw"); end != npos) return raw_block(end);
    const char kind = take(one_of(2, "-+") ? 3 : 2)[1];
    if (kind == '#') return comment();
    const std::string_view delimiter = kind == '{' ? "}}" : "%}";
    emit(kind == '{' ? Lex::open_output : Lex::open_block, "");
    const int first_line = line_;
    brackets_ = 0;
    for (take(after_space(0)); brackets_ > 0 || !close(delimiter); take(after_space(0))) {
      if (rest_.empty()) {
        line_ = first_line;
        fail(ErrorCode::corrupt, "a tag or a bracket in it is never closed");
      }
      lexeme();
    }
    lexemes_.push_back({Lex::close, lexemes_.back().line, std::string(delimiter)});
  }

  void comment() {
    const std::size_t end = rest_.find("#}");
    if (end == npos) fail(ErrorCode::corrupt, "a comment is never closed");
    take(end > 0 && one_of(end - 1, "-+") ? end - 1 : end);
    close("#}");
  }

  void raw_block(std::size_t delimiter) {
    take(delimiter);
    if (!skip("%}")) close("%}");  // The line break after this tag stays.
    std::size_t at = rest_.find("{%");
    while (at != npos && lone_word_end(at, "endraw") == npos) at = rest_.find("{%", at + 1);
    if (at == npos) fail(ErrorCode::corrupt, "a raw block is never closed");
    text_before(at);
    take(lone_word_end(0, "endraw"));
    close("%}");
  }

  void lexeme() {
    if (one_of(0, "'\"")) return string();
    if (one_of(0, "0123456789")) return number();
    if (const std::size_t size = after(0, name_chars); size > 0) {
      if (size > max_name_bytes) {
        fail(ErrorCode::limit_exceeded, "a name is longer than {} bytes", max_name_bytes);
      }
      return emit(Lex::name, take(size));
    }
    for (const std::string_view pair : {"==", "!=", "<=", ">=", "//", "**"}) {
      if (skip(pair)) return emit(Lex::symbol, pair);
    }
    if (!one_of(0, "+-*/%~<>=.,:|()[]{}")) {
      fail(ErrorCode::corrupt, "unexpected {}", quote(rest_.substr(0, read_utf8(rest_).size)));
    }
    if (one_of(0, "([{")) ++brackets_;
    if (one_of(0, ")]}")) --brackets_;
    emit(Lex::symbol, take(1));
  }

  void number() {
    const std::size_t whole = after(0, digit_chars);
    std::size_t end = whole;
    const bool prefixed = one_of(0, "0") && one_of(1, "xXoObB");
    const Lexeme& previous = lexemes_.back();
    if (prefixed) {
      end = after(0, name_chars);
    } else if (previous.kind != Lex::symbol || previous.text != ".") {  // `a.0.1` holds no float.
      if (one_of(end, ".") && one_of(end + 1, "0123456789")) end = after(end + 1, digit_chars);
      const std::size_t exponent = end + (one_of(end + 1, "+-") ? 2 : 1);
      if (one_of(end, "eE") && one_of(exponent, "0123456789")) end = after(exponent, digit_chars);
    }
    emit(prefixed || end == whole ? Lex::integer : Lex::real, take(end));
    std::erase(lexemes_.back().text, '_');
  }

  void string() {
    emit(Lex::string, "");
    const std::string_view delimiter = take(1);
    while (!skip(delimiter)) {
      if (rest_.empty()) {
        line_ = lexemes_.back().line;
        fail(ErrorCode::corrupt, "a string is never closed");
      }
      if (skip("\\")) {
        escape(lexemes_.back().text);
      } else {
        lexemes_.back().text += take(1);
      }
    }
  }

  void escape(std::string& out) {
    constexpr std::string_view letters = "\\'\"abfnrtv";
    constexpr std::string_view meanings = "\\'\"\a\b\f\n\r\t\v";
    if (one_of(0, letters)) {
      out += meanings[letters.find(take(1)[0])];
    } else if (one_of(0, "01234567")) {
      const std::string_view digits = take(std::min<std::size_t>(after(0, "01234567"), 3));
      append_utf8(out, parse_number<std::uint32_t>(digits, 8).value_or(0));
    } else if (one_of(0, "xuUN")) {
      const std::size_t size = one_of(0, "x") ? 2 : one_of(0, "u") ? 4 : 8;
      const std::string_view sequence = take(size + 1);
      const auto code = parse_number<std::uint32_t>(sequence.substr(1), 16);
      if (!code || sequence[0] == 'N' || *code > 0x10FFFF || (*code >= 0xD800 && *code < 0xE000)) {
        fail(ErrorCode::corrupt, "the escape {} is no character code", quote(sequence));
      }
      append_utf8(out, *code);
    } else if (!skip("\n")) {
      out += '\\';
    }
  }

  std::string_view rest_;
  int& line_;
  bool line_start_ = true;
  int brackets_ = 0;  // Inside brackets, "}}" does not end the tag.
  Budget budget_;     // For `strip`; no source is long enough to use it up.
  std::vector<Lexeme> lexemes_;
};

}  // namespace

std::vector<Lexeme> lex(std::string_view source, int& line) {
  const std::string clean = normalize_source(source);
  return Lexer(clean, line).run();
}

}  // namespace drywood::jinja
