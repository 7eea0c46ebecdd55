// The steps that change text without splitting it.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "text/tokenizer_description.hpp"

namespace drywood {

/// Text that remembers which of its bytes must not become part of a special token.
struct MarkedText {
  static constexpr char plain = 1;

  std::string_view bytes;
  std::string_view marks{};  ///< `plain` or 0 for each byte; or empty if there is none to mark.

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

/// Sets `out` to what `step` makes of `text`. Bytes that stem from plain ones are plain.
/// `opening` says that `text` is the start of the whole input.
void rewrite_text(const TextStep& step, MarkedText text, bool opening, MarkedBuffer& out);

}  // namespace drywood
