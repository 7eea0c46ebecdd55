#include "jinja/parser.hpp"

#include <algorithm>

namespace drywood::jinja {

const Lexeme& Parser::peek(std::size_t ahead) const noexcept {
  return lexemes_[std::min(position_ + ahead, lexemes_.size() - 1)];
}

const Lexeme& Parser::next() noexcept {
  const Lexeme& lexeme = peek();
  ++position_;
  line_ = lexeme.line;
  return lexeme;
}

bool Parser::at(Words words, std::size_t ahead) const noexcept {
  const Lexeme& lexeme = peek(ahead);
  return (lexeme.kind == Lex::name || lexeme.kind == Lex::symbol) &&
         std::find(words.begin(), words.end(), lexeme.text) != words.end();
}

bool Parser::accept(std::string_view word) noexcept {
  if (!at({word})) return false;
  next();
  return true;
}

void Parser::expect(std::string_view word) {
  if (!accept(word)) unexpected(quote(word));
}

void Parser::close_tag() {
  if (peek().kind != Lex::close) unexpected("the end of the tag");
  next();
}

const std::string& Parser::name() {
  if (peek().kind != Lex::name) unexpected("a name");
  return next().text;
}

void Parser::unexpected(std::string_view expected) const {
  line_ = peek().line;
  fail(ErrorCode::corrupt, "expected {}, found {}", expected,
       peek().kind == Lex::end ? "the end of the template" : quote(peek().text));
}

Node* Parser::make(Op op, std::string_view text, std::initializer_list<const Node*> children) {
  return &tree_.nodes.emplace_back(Node{op, line_, std::string(text), children});
}

}  // namespace drywood::jinja
