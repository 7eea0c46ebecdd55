// The bytes that must come next in a text, or that very likely will.
//
// Little of a JSON text is strictly forced, since keys come in any order and whitespace is free.
// But a model nearly always follows the schema's order, and keeps to the layout that it began with.
// These guesses become draft tokens, so a wrong one costs a little time and never changes a text.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "grammar/json_parser.hpp"

namespace drywood::grammar {

/// The one byte that the parser takes next, if there is just one. Those in `ignored` do not count.
template <class Parser>
std::optional<std::uint8_t> only_byte(Parser& parser, const typename Parser::Cursor& cursor,
                                      std::string_view ignored = {}) {
  std::optional<std::uint8_t> found;
  const ByteFilter filter = parser.filter(cursor);
  for (unsigned value = 0; value < 256; ++value) {
    const auto byte = static_cast<std::uint8_t>(value);
    if (!filter.passes(byte)) continue;
    auto next = cursor;
    if (!parser.step(next, byte) ||
        ignored.find(static_cast<char>(byte)) != std::string_view::npos) {
      continue;
    }
    if (found) return {};
    found = byte;
  }
  return found;
}

struct JsonLayout {
  std::string line_break{};  ///< Empty if the text is on one line.
  std::string indent{};      ///< For each level.
  bool spaced = true;        ///< After a colon, and on one line after a comma.

  /// What the start of a text shows.
  static JsonLayout of(std::string_view text);
};

/// The parser may still refuse it.
std::optional<std::uint8_t> likely_byte(JsonParser& parser, const JsonParser::Cursor& cursor,
                                        const JsonLayout& layout);

}  // namespace drywood::grammar
