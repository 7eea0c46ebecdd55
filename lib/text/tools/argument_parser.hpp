// Follows the arguments of one call. Whatever their style, they are translated to JSON symbol by
// symbol, and a `JsonParser` judges that against the tool's schema. The same JSON is what the host
// gets, so a call that was allowed is valid.
//
// The spacing is that of the chat templates, so a call is rendered again as it was generated.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "grammar/json_parser.hpp"
#include "grammar/vocabulary.hpp"
#include "turn/turn_scanner.hpp"

namespace drywood::tools {

using turn::Symbol;
using turn::Symbols;

/// A style of arguments, in the symbols of one vocabulary.
struct ArgumentSyntax {
  ArgumentSyntax(const CallSyntax& calls, const turn::TurnScanner& scanner);

  ArgumentStyle style;
  bool free_spacing;
  const Symbol* open = U"{";
  char close = '}';
  const Symbol* space = U" ";  ///< After a comma or a colon.
  Symbols key_end{};           ///< For keys without quotes.
  Symbols string_end{};        ///< For strings without escapes.
  char usual_quote;
};

class ArgumentParser {
 public:
  enum class Mode : std::uint8_t {
    syntax,  ///< Outside strings and keys.
    quoted,
    escape,  ///< After a backslash in Python's quotes.
    raw,     ///< In a key or a string that runs to its end marker.
    tag,     ///< After the `<` of a parameter's tag, or of the function's closing one.
  };

  /// As with `JsonParser`, stepping from a cursor invalidates those that came after it.
  struct Cursor {
    grammar::JsonParser::Cursor json{};
    const Symbol* expected = U"";  ///< Markup that must come before anything else.
    Mode mode = Mode::syntax;
    char quote = '"';
    std::uint8_t matched = 0;  ///< Symbols of the end marker.
    bool held = false;         ///< They are not in the JSON, since the text may end before them.
    /// An XML value may be a string or something else. It is read as a string, and kept so that it
    /// can be read again. If it is valid both ways, it is not a string.
    bool undecided = false;
    grammar::Extent raw{};
    std::uint32_t values_top = 0;
  };

  /// All arguments must outlive the parser. The schema must allow an object.
  ArgumentParser(const ArgumentSyntax& syntax, const grammar::JsonProgram& program,
                 const grammar::Vocabulary& vocabulary, grammar::Budget& budget);

  /// These append the JSON to `out`, unless it is null.
  Cursor start(std::string* out);
  bool step(Cursor& cursor, Symbol symbol, std::string* out);
  static bool is_complete(const Cursor& cursor) noexcept;

  /// Whether text without quotes, backslashes, control characters and `special_byte` would only go
  /// into the JSON string as it is.
  static bool takes_plain_text(const Cursor& cursor) noexcept;
  char special_byte() const noexcept;

  /// The symbol that must come next or very likely will. `step` may still refuse it.
  std::optional<Symbol> guess(const Cursor& cursor);

  grammar::JsonParser& json() noexcept { return json_; }

 private:
  bool feed(Cursor& cursor, std::string_view json, std::string* out);
  bool can_feed(Cursor cursor, std::string_view json) { return feed(cursor, json, nullptr); }
  bool feed_character(Cursor& cursor, char byte, std::string* out);
  bool at_top(const Cursor& cursor) const { return json_.frame(cursor.json).depth == 1; }
  bool at_bare_key(const Cursor& cursor) const;
  const Symbols& end_marker(const Cursor& cursor) const;

  bool step_syntax(Cursor& cursor, Symbol symbol, std::string* out);
  bool step_mark(Cursor& cursor, char byte, std::string* out);
  bool step_quoted(Cursor& cursor, char byte, std::string* out);
  bool step_escape(Cursor& cursor, char byte, std::string* out);
  bool step_tag(Cursor& cursor, Symbol symbol, std::string* out);
  bool step_raw(Cursor& cursor, Symbol symbol, std::string* out);
  bool add_raw(Cursor& cursor, Symbol symbol, std::string* out);
  bool add_raw_byte(Cursor& cursor, char byte, std::string* out);
  bool end_raw(Cursor& cursor, std::string* out);
  bool begin_xml_value(Cursor& cursor, std::string* out);
  bool end_xml_value(Cursor& cursor);
  bool read_again(Cursor& cursor, bool as_string, std::string* out);

  const ArgumentSyntax& syntax_;
  const grammar::Vocabulary& vocabulary_;
  grammar::JsonParser json_;
  grammar::Arena<char> raw_;
  grammar::Arena<grammar::JsonParser::Cursor> value_starts_;
};

}  // namespace drywood::tools
