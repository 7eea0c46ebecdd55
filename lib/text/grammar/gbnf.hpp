// Context-free grammars, read from llama.cpp's GBNF notation.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "grammar/char_set.hpp"

namespace drywood::grammar {

/// Plain productions: groups and repetitions have become rules of their own. Every production can
/// derive some text, so the parser never enters a dead end.
struct Grammar {
  struct Symbol {
    enum class Kind : std::uint8_t { rule, chars, end };
    Kind kind;
    std::uint32_t index;  ///< Into `rules` or `char_sets`.
  };
  struct Rule {
    std::vector<std::uint32_t> productions;  ///< Where each begins in `symbols`.
    bool nullable = false;                   ///< It can derive the empty text.
  };

  /// All productions, each followed by an `end`. The first is the root rule alone.
  std::vector<Symbol> symbols;
  std::vector<Rule> rules;
  std::vector<CharSet> char_sets;
};

/// `source` is valid UTF-8.
Grammar parse_gbnf(std::string_view source, Budget& budget);

}  // namespace drywood::grammar
