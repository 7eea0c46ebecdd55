#include "jinja/text.hpp"

#include <utf8proc.h>

#include <algorithm>

namespace drywood::jinja {
namespace {

// What a string costs before it holds anything: the object, its shared count and heap headers.
constexpr std::size_t text_overhead = 128;

bool in_categories(char32_t code, utf8proc_category_t first, utf8proc_category_t last) noexcept {
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(code));
  return category >= first && category <= last;
}

bool starts_word_after(char32_t previous, Case target) noexcept {
  if (target == Case::title) return !is_lower(previous) && !is_upper(previous);
  return target == Case::words &&
         (is_space(previous) || std::u32string_view(U"-({[<").find(previous) != npos);
}

}  // namespace

Text::Text(Budget& budget, TextView start) : lease_(budget) {
  lease_.grow(text_overhead);
  *this += start;
}

void Text::make_room(std::size_t bytes, bool with_marks) {
  const std::size_t limit = budget().limits().text_bytes;
  if (bytes > limit - bytes_.size()) {
    fail(ErrorCode::limit_exceeded, "a string or the output is longer than {} bytes", limit);
  }
  budget().copy(bytes);
  lease_.grow(bytes);
  if (with_marks || !marks_.empty()) {
    lease_.grow(bytes_.size() + bytes - marks_.size());
    marks_.resize(bytes_.size() + bytes);
  }
}

Text& Text::operator+=(TextView text) {
  make_room(text.size(), text.marks != nullptr);
  if (text.marks != nullptr) std::copy_n(text.marks, text.size(), marks_.data() + bytes_.size());
  bytes_ += text.bytes;
  return *this;
}

void Text::append(std::string_view bytes, char mark) {
  make_room(bytes.size(), mark != 0);
  if (mark != 0) std::fill_n(marks_.data() + bytes_.size(), bytes.size(), mark);
  bytes_ += bytes;
}

void Text::repeat(TextView text, std::int64_t times) {
  if (text.empty() || times <= 0) return;
  // Doubling keeps the number of appends small, however short the text is.
  Text block(budget(), text);
  for (; times > 1; times /= 2) {
    if (times % 2 == 1) *this += block.view();
    block += Text(budget(), block.view()).view();
  }
  *this += block.view();
}

bool is_space(char32_t code) noexcept {
  if (code <= 0x85) return (code >= 9 && code <= 13) || (code >= 28 && code <= 32) || code == 0x85;
  return in_categories(code, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool is_letter(char32_t code) noexcept {
  return in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO);
}

bool is_digit(char32_t code) noexcept {
  return in_categories(code, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_ND);
}

bool is_lower(char32_t code) noexcept {
  return in_categories(code, UTF8PROC_CATEGORY_LL, UTF8PROC_CATEGORY_LL);
}

bool is_upper(char32_t code) noexcept {
  return in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LU);
}

bool is_printable(char32_t code) noexcept {
  return code == ' ' || in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_SO);
}

std::size_t count_chars(Budget& budget, TextView text) {
  std::size_t count = 0;
  for_each_char(budget, text, [&](char32_t, std::size_t, std::size_t) { ++count; });
  return count;
}

std::size_t search(Budget& budget, TextView text, TextView part, Side from) {
  if (part.size() > text.size()) return npos;
  const std::size_t last = text.size() - part.size();
  // Each comparison is charged to the budget, since hostile strings make this search quadratic.
  for (std::size_t i = 0; i <= last; ++i) {
    const std::size_t at = from == Side::left ? i : last - i;
    std::size_t matched = 0;
    while (matched < part.size() && text.bytes[at + matched] == part.bytes[matched]) ++matched;
    budget.scan(matched);
    if (matched == part.size()) return at;
  }
  return npos;
}

TextView strip(Budget& budget, TextView text, Side side, std::optional<TextView> chars) {
  const auto strips = [&](std::size_t at, const Utf8Char& found) {
    budget.scan(found.size);
    if (!chars) return is_space(found.code);
    return found.valid && search(budget, *chars, text.substr(at, found.size)) != npos;
  };
  while (side != Side::right && !text.empty()) {
    const Utf8Char first = read_utf8(text.bytes);
    if (!strips(0, first)) break;
    text = text.substr(first.size);
  }
  while (side != Side::left && !text.empty()) {
    const Utf8Char last = read_last_utf8(text.bytes);
    const std::size_t at = text.size() - last.size;
    if (!strips(at, last)) break;
    text = text.substr(0, at);
  }
  return text;
}

Text replace(Budget& budget, TextView text, TextView old, TextView with, std::int64_t count) {
  Text out(budget);
  for (std::int64_t done = 0; done != count; ++done) {
    // An empty string matches at both ends and between characters.
    std::size_t at = search(budget, text, old);
    if (old.empty() && done > 0) at = text.empty() ? npos : read_utf8(text.bytes).size;
    if (at == npos) break;
    out += text.substr(0, at);
    out += with;
    text = text.substr(at + old.size());
  }
  out += text;
  return out;
}

Text change_case(Budget& budget, TextView text, Case target) {
  Text out(budget);
  bool raise = target != Case::lower;
  for_each_char(budget, text, [&](char32_t code, std::size_t at, std::size_t size) {
    const auto original = static_cast<utf8proc_int32_t>(code);
    const auto mapped = raise ? utf8proc_toupper(original) : utf8proc_tolower(original);
    std::string bytes;
    if (raise && code == 0xDF) {
      bytes = target == Case::upper || target == Case::words ? "SS" : "Ss";
    } else if (mapped == original) {
      bytes = text.bytes.substr(at, size);
    } else {
      append_utf8(bytes, static_cast<char32_t>(mapped));
    }
    out.append(bytes, text.mark(at));
    raise = target == Case::upper || starts_word_after(code, target);
  });
  return out;
}

Text escape_html(Budget& budget, TextView text) {
  Text out(budget);
  for (std::size_t at = 0; at < text.size(); ++at) {
    switch (text.bytes[at]) {
      case '&': out.append("&amp;", text.mark(at)); break;
      case '<': out.append("&lt;", text.mark(at)); break;
      case '>': out.append("&gt;", text.mark(at)); break;
      case '"': out.append("&#34;", text.mark(at)); break;
      case '\'': out.append("&#39;", text.mark(at)); break;
      default: out += text.substr(at, 1);
    }
  }
  return out;
}

}  // namespace drywood::jinja
