// The steps that change text without splitting it.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "tokenizer/tokenizer_description.hpp"

namespace drywood {

/// Text with a mark on each byte that the chat template did not write itself.
struct MarkedText {
  static constexpr char plain = 1;  ///< The byte is never part of a special token.
  /// Nor is it part of any other added token that the template writes.
  static constexpr char untrusted = 2;

  std::string_view bytes;
  std::string_view marks{};  ///< A mark or 0 for each byte; empty if all would be 0.

  MarkedText slice(std::size_t begin, std::size_t end) const {
    return {bytes.substr(begin, end - begin),
            marks.empty() ? marks : marks.substr(begin, end - begin)};
  }
};

struct MarkedBuffer {
  std::string bytes;
  std::string marks;

  MarkedText view() const noexcept { return {bytes, marks}; }
};

/// Copies text to a buffer, with replacements that are made from left to right. New bytes get the
/// highest mark of those that they replace.
class TextEditor {
 public:
  /// Empties `out`.
  TextEditor(MarkedText text, MarkedBuffer& out) noexcept : text_(text), out_(out) {
    out.bytes.clear();
    out.marks.clear();
  }

  void replace(std::size_t begin, std::size_t end, std::string_view content);
  void copy_until(std::size_t end);

 private:
  MarkedText text_;
  MarkedBuffer& out_;
  std::size_t done_ = 0;
};

/// Sets `out` to what `step` makes of `text`, for any step that neither splits nor has a regular
/// expression. `at_start` says that `text` is the start of the whole input.
void rewrite_text(const TextStep& step, MarkedText text, bool at_start, MarkedBuffer& out);

}  // namespace drywood
