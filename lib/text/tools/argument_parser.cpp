#include "tools/argument_parser.hpp"

#include <algorithm>

#include "grammar/prediction.hpp"

namespace drywood::tools {
namespace {

using Phase = grammar::JsonParser::Phase;

// An undecided value is tried as JSON for this many bytes, so that most strings can be streamed.
constexpr std::uint32_t deciding_bytes = 8;

}  // namespace

ArgumentSyntax::ArgumentSyntax(const CallSyntax& calls, const turn::TurnScanner& scanner)
    : style(calls.style), free_spacing(calls.free_spacing), usual_quote(calls.quote.front()) {
  if (style == ArgumentStyle::python) {
    open = U"(";
    close = ')';
    key_end = U"=";
  } else if (style == ArgumentStyle::delimited) {
    key_end = U":";
    string_end = scanner.symbols_of(calls.quote);
  } else if (style == ArgumentStyle::xml) {
    open = U"<";
    key_end = U">\n";
    string_end = U"\n</parameter>\n";
  }
  if (free_spacing || style == ArgumentStyle::delimited) space = U"";
}

ArgumentParser::ArgumentParser(const ArgumentSyntax& syntax, const grammar::JsonProgram& program,
                               const grammar::Vocabulary& vocabulary, grammar::Budget& budget)
    : syntax_(syntax), vocabulary_(vocabulary), json_(program, budget) {}

ArgumentParser::Cursor ArgumentParser::start(std::string* out) {
  Cursor cursor{.json = json_.start(),
                .expected = syntax_.open,
                .mode = syntax_.style == ArgumentStyle::xml ? Mode::tag : Mode::syntax};
  feed(cursor, "{", out);
  return cursor;
}

bool ArgumentParser::is_complete(const Cursor& cursor) noexcept {
  return cursor.json.phase == Phase::end && *cursor.expected == 0;
}

bool ArgumentParser::step(Cursor& cursor, Symbol symbol, std::string* out) {
  if (*cursor.expected != 0) return symbol == *cursor.expected++;
  const char byte = static_cast<char>(symbol);
  switch (cursor.mode) {
    case Mode::syntax: return step_syntax(cursor, symbol, out);
    case Mode::escape: return turn::is_byte(symbol) && step_escape(cursor, byte, out);
    case Mode::raw: return step_raw(cursor, symbol, out);
    case Mode::tag: return step_tag(cursor, symbol, out);
    case Mode::quoted: break;
  }
  if (turn::is_byte(symbol)) return step_quoted(cursor, byte, out);
  // Inside a string, a token of markup is only the text that it spells.
  const std::string_view text = vocabulary_.bytes(turn::token_of(symbol));
  return !text.empty() && std::all_of(text.begin(), text.end(),
                                      [&](unsigned char own) { return step(cursor, own, out); });
}

bool ArgumentParser::feed(Cursor& cursor, std::string_view json, std::string* out) {
  for (const char byte : json) {
    if (!json_.step(cursor.json, static_cast<std::uint8_t>(byte))) return false;
  }
  if (out != nullptr) *out += json;
  return true;
}

bool ArgumentParser::feed_character(Cursor& cursor, char byte, std::string* out) {
  constexpr std::string_view escaped = "\"\\\n\r\t";
  const auto code = static_cast<unsigned char>(byte);
  if (code >= ' ' && byte != '"' && byte != '\\') return feed(cursor, {&byte, 1}, out);
  if (const std::size_t index = escaped.find(byte); index != std::string_view::npos) {
    return feed(cursor, std::string{'\\', "\"\\nrt"[index]}, out);
  }
  return feed(cursor, format_text("\\u{:04x}", code), out);
}

bool ArgumentParser::at_bare_key(const Cursor& cursor) const {
  return (cursor.json.phase == Phase::first_key || cursor.json.phase == Phase::key) &&
         (syntax_.style == ArgumentStyle::delimited ||
          (syntax_.style == ArgumentStyle::python && at_top(cursor)));
}

bool ArgumentParser::step_syntax(Cursor& cursor, Symbol symbol, std::string* out) {
  const Phase phase = cursor.json.phase;
  if (syntax_.style == ArgumentStyle::delimited && symbol == syntax_.string_end.front() &&
      !at_bare_key(cursor)) {
    cursor.expected = syntax_.string_end.c_str() + 1;
    cursor.mode = Mode::raw;
    return feed(cursor, "\"", out);
  }
  if (!turn::is_byte(symbol)) return false;
  const char byte = static_cast<char>(symbol);
  const bool top = at_top(cursor);
  if (at_bare_key(cursor) && byte != (top ? syntax_.close : '}')) {
    cursor.mode = Mode::raw;
    return feed(cursor, "\"", out) && step_raw(cursor, symbol, out);
  }
  if (syntax_.style == ArgumentStyle::xml && top) {
    if (byte == '\n') return end_xml_value(cursor);
    if (std::string_view("\"',} \t\r").find(byte) != std::string_view::npos) return false;
  }
  if (top && (byte == '}' || byte == syntax_.close)) {
    return byte == syntax_.close && feed(cursor, "}", out);
  }
  if (grammar::is_json_space(byte)) {
    return syntax_.free_spacing && feed(cursor, {&byte, 1}, nullptr);
  }
  const bool pythonic =
      syntax_.style == ArgumentStyle::python || syntax_.style == ArgumentStyle::xml;
  if (pythonic && phase != Phase::keyword) {
    if (byte == 'T' || byte == 'F') return feed(cursor, byte == 'T' ? "t" : "f", out);
    if (byte == 'N') cursor.expected = U"one";
    if (byte == 'N') return feed(cursor, "null", out);
  }
  if (byte == '"' || (pythonic && byte == '\'')) {
    cursor.mode = Mode::quoted;
    cursor.quote = byte;
    return syntax_.style != ArgumentStyle::delimited && feed(cursor, "\"", out);
  }
  return step_mark(cursor, byte, out);
}

bool ArgumentParser::step_mark(Cursor& cursor, char byte, std::string* out) {
  if (byte != ',' && byte != ':') return feed(cursor, {&byte, 1}, out);
  cursor.expected = syntax_.space;
  return feed(cursor, byte == ',' ? ", " : ": ", out);
}

bool ArgumentParser::step_quoted(Cursor& cursor, char byte, std::string* out) {
  if (syntax_.style == ArgumentStyle::json || !cursor.json.reader.between_characters()) {
    if (!feed(cursor, {&byte, 1}, out)) return false;
    if (cursor.json.phase != Phase::text) cursor.mode = Mode::syntax;
    return true;
  }
  if (byte == '\\') {
    cursor.mode = Mode::escape;
    return can_feed(cursor, "\\") || can_feed(cursor, "'");
  }
  if (byte != cursor.quote) return feed_character(cursor, byte, out);
  cursor.mode = Mode::syntax;
  return feed(cursor, "\"", out);
}

bool ArgumentParser::step_escape(Cursor& cursor, char byte, std::string* out) {
  cursor.mode = Mode::quoted;
  if (byte == '\'') return feed(cursor, "'", out);
  return feed(cursor, byte == 'x' ? std::string("\\u00") : std::string{'\\', byte}, out);
}

bool ArgumentParser::step_tag(Cursor& cursor, Symbol symbol, std::string* out) {
  if (symbol == '/') {
    cursor.expected = U"function>";
    return feed(cursor, "}", out);
  }
  cursor.expected = U"arameter=";
  cursor.mode = Mode::raw;
  return symbol == 'p' && feed(cursor, cursor.json.phase == Phase::first_key ? "\"" : ", \"", out);
}

const Symbols& ArgumentParser::end_marker(const Cursor& cursor) const {
  return cursor.json.in_key ? syntax_.key_end : syntax_.string_end;
}

// The start of the end marker is held back only where the text could end, so that what is held can
// always be completed. Elsewhere it is text at once, and the whole marker is refused.
bool ArgumentParser::step_raw(Cursor& cursor, Symbol symbol, std::string* out) {
  const Symbols& marker = end_marker(cursor);
  if (symbol != marker[cursor.matched]) {
    if (cursor.matched == 0) return add_raw(cursor, symbol, out);
    const std::size_t held = cursor.held ? cursor.matched : 0;
    cursor.matched = 0;
    for (std::size_t i = 0; i < held; ++i) {
      if (!add_raw(cursor, marker[i], out) || cursor.mode != Mode::raw) return false;
    }
    return step_raw(cursor, symbol, out);
  }
  if (cursor.matched == 0) {
    Cursor ended = cursor;
    cursor.held = end_raw(ended, nullptr);
  }
  if (++cursor.matched < marker.size()) return cursor.held || add_raw(cursor, symbol, out);
  cursor.matched = 0;
  if (cursor.held) return end_raw(cursor, out);
  return cursor.json.in_key && add_raw(cursor, symbol, out);
}

bool ArgumentParser::add_raw(Cursor& cursor, Symbol symbol, std::string* out) {
  if (turn::is_byte(symbol)) return add_raw_byte(cursor, static_cast<char>(symbol), out);
  const std::string_view text = vocabulary_.bytes(turn::token_of(symbol));
  return !text.empty() && !cursor.json.in_key &&
         std::all_of(text.begin(), text.end(), [&](char byte) {
           return add_raw_byte(cursor, byte, out) && cursor.mode == Mode::raw;
         });
}

bool ArgumentParser::add_raw_byte(Cursor& cursor, char byte, std::string* out) {
  if (cursor.json.in_key && static_cast<unsigned char>(byte) < ' ') return false;
  if (!cursor.undecided) return feed_character(cursor, byte, out);
  raw_.push(cursor.raw.end, byte);
  Cursor other = cursor;
  if (!feed_character(other, byte, nullptr)) return read_again(cursor, false, out);
  cursor = other;
  return cursor.raw.size() > deciding_bytes || read_again(other, false, nullptr) ||
         read_again(cursor, true, out);
}

bool ArgumentParser::end_raw(Cursor& cursor, std::string* out) {
  const bool xml = syntax_.style == ArgumentStyle::xml;
  if (cursor.json.in_key) {
    cursor.mode = Mode::syntax;
    return feed(cursor, "\": ", out) && (!xml || begin_xml_value(cursor, out));
  }
  bool is_string = true;
  if (cursor.undecided) {
    Cursor other = cursor;
    is_string =
        !read_again(other, false, nullptr) || other.mode != Mode::syntax || !end_xml_value(other);
    if (!read_again(cursor, is_string, out)) return false;
  }
  if (!(is_string ? feed(cursor, "\"", out) : end_xml_value(cursor))) return false;
  cursor.mode = xml ? Mode::tag : Mode::syntax;
  cursor.expected = xml ? U"<" : U"";
  return true;
}

// XML does not show a value's type, so the schema must: "007" may well be a string.
bool ArgumentParser::begin_xml_value(Cursor& cursor, std::string* out) {
  if (!can_feed(cursor, "\"")) return true;
  constexpr std::string_view other_starts = "ntf[{-0123456789";
  cursor.undecided = std::any_of(other_starts.begin(), other_starts.end(), [&](char byte) {
    return can_feed(cursor, {&byte, 1});
  });
  if (cursor.undecided) {
    value_starts_.push(cursor.values_top, cursor.json);
    cursor.raw.begin = cursor.raw.end;
  }
  cursor.mode = Mode::raw;
  return feed(cursor, "\"", cursor.undecided ? nullptr : out);
}

// The space ends a number.
bool ArgumentParser::end_xml_value(Cursor& cursor) {
  if (*cursor.expected != 0) return false;
  cursor.expected = U"</parameter>\n<";
  cursor.mode = Mode::tag;
  return feed(cursor, " ", nullptr) && cursor.json.phase == Phase::after_value && at_top(cursor);
}

bool ArgumentParser::read_again(Cursor& cursor, bool as_string, std::string* out) {
  cursor.json = grammar::JsonParser::branch(value_starts_[cursor.values_top - 1], cursor.json);
  cursor.undecided = false;
  if (!as_string) {
    cursor.mode = Mode::syntax;
    cursor.matched = 0;
  }
  if (as_string && !feed(cursor, "\"", out)) return false;
  for (std::uint32_t i = cursor.raw.begin; i < cursor.raw.end; ++i) {
    const bool taken = as_string ? feed_character(cursor, raw_[i], out)
                                 : step(cursor, static_cast<unsigned char>(raw_[i]), out);
    if (!taken) return false;
  }
  return true;
}

bool ArgumentParser::takes_plain_text(const Cursor& cursor) noexcept {
  const bool in_string = cursor.mode == Mode::quoted ||
                         (cursor.mode == Mode::raw && !cursor.json.in_key && cursor.matched == 0);
  return in_string && *cursor.expected == 0 && cursor.json.reader.between_characters();
}

char ArgumentParser::special_byte() const noexcept {
  if (syntax_.style == ArgumentStyle::python || syntax_.style == ArgumentStyle::xml) return '\'';
  const bool in_text = !syntax_.string_end.empty() && turn::is_byte(syntax_.string_end.front());
  return in_text ? static_cast<char>(syntax_.string_end.front()) : '\0';
}

// The guess is made for the JSON, and then spelled in the call's own style.
std::optional<Symbol> ArgumentParser::guess(const Cursor& cursor) {
  if (*cursor.expected != 0) return *cursor.expected;
  if (cursor.mode == Mode::raw && cursor.matched != 0) {
    return cursor.held ? std::optional(end_marker(cursor)[cursor.matched]) : std::nullopt;
  }
  if (cursor.mode == Mode::escape || cursor.undecided) return std::nullopt;
  const grammar::JsonLayout layout{.spaced = false};
  const std::optional<std::uint8_t> byte = grammar::likely_byte(json_, cursor.json, layout);
  if (!byte) return std::nullopt;
  if (cursor.mode == Mode::tag) return *byte == '}' ? '/' : 'p';
  if (cursor.mode == Mode::raw) return *byte == '"' ? end_marker(cursor).front() : *byte;
  if (cursor.mode == Mode::quoted) return *byte == '"' ? cursor.quote : *byte;
  if (at_top(cursor) && (*byte == '}' || *byte == ',')) {
    if (syntax_.style == ArgumentStyle::xml) return '\n';
    return *byte == '}' ? syntax_.close : ',';
  }
  if (*byte != '"') return *byte;
  if (Cursor in_key = cursor; at_bare_key(cursor) && feed(in_key, "\"", nullptr)) {
    return grammar::likely_byte(json_, in_key.json, layout);
  }
  return syntax_.style == ArgumentStyle::delimited ? syntax_.string_end.front()
                                                   : static_cast<Symbol>(syntax_.usual_quote);
}

}  // namespace drywood::tools
