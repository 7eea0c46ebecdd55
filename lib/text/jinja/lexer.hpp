// Cuts a template into lexemes, and applies white space control on the way.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace drywood::jinja {

enum class Lex { text, open_output, open_block, close, name, string, integer, real, symbol, end };

struct Lexeme {
  Lex kind;
  int line;
  std::string text;  ///< A string has its escapes resolved, and a number has no underscores.
};

/// The last lexeme is `Lex::end`. If this throws, `line` tells where.
std::vector<Lexeme> lex(std::string_view source, int& line);

}  // namespace drywood::jinja
