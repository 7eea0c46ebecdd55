// Divides an assistant's turn into its reasoning, its answer and its calls. The constraint on a
// reply and the reader of that reply run this same automaton, so they cannot disagree.
//
// Markup that the vocabulary has as a token counts only as that token. So a model that quotes a
// tool's result, in which such markup is ordinary text, does not thereby make a call.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "chat/chat_prompt.hpp"

namespace drywood::turn {

/// A byte of text, or a token of markup.
using Symbol = char32_t;
using Symbols = std::u32string;

constexpr Symbol symbol_of(Token token) noexcept { return 256 + static_cast<Symbol>(token); }
constexpr bool is_byte(Symbol symbol) noexcept { return symbol < 256; }
constexpr Token token_of(Symbol symbol) noexcept { return static_cast<Token>(symbol - 256); }

enum class Section : std::uint8_t {
  start,  ///< Nothing has come.
  reasoning,
  opening,  ///< The reasoning is over, and the answer has not begun.
  text,
  calls,  ///< They run to the end of the turn.
};

/// What may be in one turn.
struct TurnRules {
  TurnStart start = TurnStart::fresh;
  const ReasoningSyntax* reasoning = nullptr;
  const CallSyntax* calls = nullptr;
  std::vector<std::string> names{};  ///< Of the tools that may be called.
  ToolChoice choice = ToolChoice::automatic;
  bool constrained = false;  ///< The answer's text has a constraint, which sees all of it.
};

/// Immutable, and safe to share between threads.
class TurnScanner {
 public:
  struct State {
    Section section = Section::start;
    std::uint8_t skippable = 0;  ///< Line breaks that may still be dropped after a marker.
    // These are held back, since they may turn out to be markup.
    std::uint8_t line_breaks = 0;
    std::uint16_t marker = 0;
    std::uint16_t matched = 0;

    bool holds() const noexcept { return line_breaks != 0 || matched != 0; }
  };

  /// Takes what is not markup between sections. The calls come with all of their own markup.
  class Sink {
   public:
    virtual ~Sink() = default;
    /// The section is `reasoning`, `text` or `calls`. False refuses the symbol.
    virtual bool put(Section /*section*/, Symbol /*symbol*/) { return true; }
  };

  TurnScanner(Tokenizer tokenizer, TurnRules rules);

  State start() const noexcept;
  /// These return false, and leave the state undefined, if the sink refuses a symbol. `bytes` are
  /// the token's, and empty for a control token, which is passed over unless it is markup.
  bool read(State& state, Token token, std::string_view bytes, Sink& sink) const;
  bool step(State& state, Symbol symbol, Sink& sink) const;
  /// Gives the sink what is held back, as the end of the turn does.
  bool flush(State& state, Sink& sink) const;

  /// What `read` takes for a token.
  std::string text_of(Token token) const;
  Symbols symbols_of(std::string_view markup) const;
  /// Sorted. Outside the strings of a call, these are never text.
  std::span<const Token> markup_tokens() const noexcept { return markup_tokens_; }
  bool is_markup(Token token) const noexcept;
  /// The last bytes of those markers that end in text. No other byte can complete a marker.
  const std::string& final_bytes() const noexcept { return final_bytes_; }

  const Tokenizer& tokenizer() const noexcept { return tokenizer_; }
  const TurnRules& rules() const noexcept { return rules_; }

 private:
  struct Marker {
    Symbols symbols;
    std::uint8_t from;  ///< A bit for each section in which it counts.
    Section to;
  };

  void add_marker(std::string_view markup, std::initializer_list<Section> from, Section to);
  void add_reasoning_markers(const ReasoningSyntax& syntax);
  void add_call_markers(const CallSyntax& syntax);
  void add_tokens(std::string_view markup);
  bool release_first(State& state, Sink& sink) const;

  Tokenizer tokenizer_;
  TurnRules rules_;
  std::vector<Marker> markers_;
  std::uint8_t sections_with_markers_ = 0;
  std::vector<Token> markup_tokens_;
  std::string final_bytes_;
};

}  // namespace drywood::turn
