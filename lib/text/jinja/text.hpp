// Strings with taint tracking, and Python's operations on them. Each byte has a mark that says
// where it came from. The template's own bytes have the mark 0, and whatever is made from a byte
// keeps its mark. Bytes that are not UTF-8 pass through unchanged.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/utf8.hpp"
#include "jinja/budget.hpp"

namespace drywood::jinja {

constexpr std::size_t npos = std::string_view::npos;

struct TextView {
  TextView(std::string_view text, const char* text_marks = nullptr) noexcept
      : bytes(text), marks(text_marks) {}
  TextView(const std::string& text) noexcept : bytes(text) {}
  TextView(const char* text) noexcept : bytes(text) {}

  std::size_t size() const noexcept { return bytes.size(); }
  bool empty() const noexcept { return bytes.empty(); }
  char mark(std::size_t at) const noexcept { return marks == nullptr ? '\0' : marks[at]; }
  TextView substr(std::size_t at, std::size_t count = npos) const {
    return {bytes.substr(at, count), marks == nullptr ? nullptr : marks + at};
  }

  std::string_view bytes;
  const char* marks = nullptr;  ///< One for each byte, or null if none is marked.
};

class Text {
 public:
  explicit Text(Budget& budget, TextView start = "");

  /// `text` must not be a view of this object.
  Text& operator+=(TextView text);
  void append(std::string_view bytes, char mark);
  void repeat(TextView text, std::int64_t times);

  TextView view() const noexcept { return {bytes_, marks_.empty() ? nullptr : marks_.data()}; }
  Budget& budget() const noexcept { return lease_.budget(); }

 private:
  void make_room(std::size_t bytes, bool with_marks);

  MemoryLease lease_;
  std::string bytes_;
  std::string marks_;  // As long as `bytes_`, or empty.
};

/// Calls `visit(code, at, size)` for each character.
template <class Visit>
void for_each_char(Budget& budget, TextView text, Visit&& visit) {
  budget.scan(text.size());
  for (std::size_t at = 0; at < text.size();) {
    const Utf8Char next = read_utf8(text.bytes.substr(at));
    visit(next.code, at, next.size);
    at += next.size;
  }
}

bool is_space(char32_t code) noexcept;
bool is_letter(char32_t code) noexcept;
bool is_digit(char32_t code) noexcept;
bool is_lower(char32_t code) noexcept;
bool is_upper(char32_t code) noexcept;
bool is_printable(char32_t code) noexcept;

std::size_t count_chars(Budget& budget, TextView text);

enum class Side { left, right, both };

/// The offset of the first match from the left or the right, or `npos`.
std::size_t search(Budget& budget, TextView text, TextView part, Side from = Side::left);

/// Without `chars`, strips white space.
TextView strip(Budget& budget, TextView text, Side side, std::optional<TextView> chars = {});

/// A negative `count` replaces all.
Text replace(Budget& budget, TextView text, TextView old, TextView with, std::int64_t count);

/// `title` starts a word after anything but a letter, as Python does; `words` after white space, a
/// hyphen or an opening bracket, as Jinja's filter does.
enum class Case { lower, upper, capitalize, title, words };
Text change_case(Budget& budget, TextView text, Case target);

Text escape_html(Budget& budget, TextView text);

}  // namespace drywood::jinja
