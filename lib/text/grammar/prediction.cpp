#include "grammar/prediction.hpp"

namespace drywood::grammar {
namespace {

using JsonPhase = JsonParser::Phase;

/// The first declared property that can still come, in an object that is at a key or in one.
const ObjectRule::Property* next_property(const JsonParser& parser,
                                          const JsonParser::Cursor& cursor) {
  const ObjectRule& rule = parser.program().objects[parser.threads(cursor)[0].rule];
  for (const ObjectRule::Property& property : rule.properties) {
    if (parser.may_be_next(cursor, property)) return &property;
  }
  return nullptr;
}

std::optional<std::uint8_t> likely_text_byte(JsonParser& parser, const JsonParser::Cursor& cursor) {
  const bool at_key_char = cursor.in_key && cursor.reader.between_characters();
  if (const auto* property = at_key_char ? next_property(parser, cursor) : nullptr) {
    if (property->key.size() == cursor.length) return '"';
    const char32_t c = property->key[cursor.length];
    if (c < 0x80 && c != '"' && c != '\\') return static_cast<std::uint8_t>(c);
  }
  return only_byte(parser, cursor, "\\");
}

/// The next byte that is not whitespace.
std::optional<std::uint8_t> likely_mark(JsonParser& parser, const JsonParser::Cursor& cursor) {
  if (cursor.phase == JsonPhase::first_key && next_property(parser, cursor) != nullptr) return '"';
  if (cursor.phase == JsonPhase::after_value && parser.frame(cursor).is_object) {
    JsonParser::Cursor next = cursor;
    if (parser.step(next, ',') && next_property(parser, next) != nullptr) return ',';
    // In an object that declares no properties, there is no telling how many will come.
    const ObjectRule& rule = parser.program().objects[parser.threads(cursor)[0].rule];
    if (!rule.properties.empty()) return '}';
  }
  return only_byte(parser, cursor, json_spaces);
}

}  // namespace

JsonLayout JsonLayout::of(std::string_view text) {
  JsonLayout layout;
  const std::size_t open = text.find_first_not_of(json_spaces);
  if (open == std::string_view::npos) return layout;
  std::string_view space = text.substr(open + 1);
  space = space.substr(0, space.find_first_not_of(json_spaces));
  if (const std::size_t end = space.rfind('\n'); end != std::string_view::npos) {
    layout.line_break = space.substr(0, end + 1);
    // A text that ends on its first line break has yet to show its indent.
    layout.indent = open + end + 2 == text.size() ? "  " : space.substr(end + 1);
  }
  const std::size_t colon = text.find("\":");
  layout.spaced =
      colon == std::string_view::npos || colon + 2 == text.size() || text[colon + 2] == ' ';
  return layout;
}

std::optional<std::uint8_t> likely_byte(JsonParser& parser, const JsonParser::Cursor& cursor,
                                        const JsonLayout& layout) {
  if (cursor.phase == JsonPhase::text) return likely_text_byte(parser, cursor);
  if (cursor.phase > JsonPhase::text) return only_byte(parser, cursor);

  const std::optional<std::uint8_t> mark = likely_mark(parser, cursor);
  const JsonParser::Frame frame = parser.frame(cursor);
  const bool closes = cursor.phase == JsonPhase::after_value && mark && *mark != ',';
  const bool opens = cursor.phase == JsonPhase::first_key || cursor.phase == JsonPhase::first_item;
  const bool after_colon = cursor.phase == JsonPhase::value && frame.is_object;
  const bool after_comma = cursor.phase == JsonPhase::key ||
                           (cursor.phase == JsonPhase::value && frame.depth > 0 && !after_colon);
  std::string space;
  if (!layout.line_break.empty() && (opens || after_comma || closes)) {
    space = layout.line_break;
    for (std::uint32_t level = closes ? 1 : 0; level < frame.depth && space.size() < max_whitespace;
         ++level) {
      space += layout.indent;
    }
  } else if (layout.spaced && (after_colon || after_comma)) {
    space = " ";
  }
  return cursor.spaces < space.size() ? static_cast<std::uint8_t>(space[cursor.spaces]) : mark;
}

}  // namespace drywood::grammar
