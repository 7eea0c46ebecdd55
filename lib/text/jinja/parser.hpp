// Recursive descent over lexemes, with Jinja's precedence.
#pragma once

#include <cstddef>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "jinja/budget.hpp"
#include "jinja/lexer.hpp"
#include "jinja/syntax.hpp"

namespace drywood::jinja {

class Parser {
 public:
  /// If `parse` throws, `line` tells where.
  Parser(std::vector<Lexeme> lexemes, Tree& tree, int& line)
      : lexemes_(std::move(lexemes)), tree_(tree), line_(line) {}

  void parse() { tree_.root = block({}); }

 private:
  using Words = std::initializer_list<std::string_view>;

  // statement_parser.cpp
  const Node* block(Words closers);
  const Node* closed_block(std::string_view closer);
  const Node* detached_block(std::string_view closer);
  const Node* statement();
  const Node* if_statement();
  const Node* for_statement();
  const Node* set_statement();
  const Node* with_statement();
  const Node* macro_statement();
  const Node* call_statement();
  const Node* captured(std::string_view closer, bool starts_with_filter);
  const Node* target();
  Node* macro_head(std::string_view macro_name);

  // expression_parser.cpp
  const Node* tuple_or_expression(bool with_conditional = true);
  Node* expression();
  Node* operation(int lowest_precedence);
  Node* comparison(Node* first);
  Node* unary(bool with_filters);
  Node* primary();
  Node* number();
  Node* bracketed();
  Node* postfix(Node* node);
  Node* subscript(const Node* object);
  Node* filter(const Node* operand);
  Node* test(const Node* operand);
  Node* arguments(Node* call);

  /// Calls `item` for each item of a list with commas, up to and including `closer`.
  template <class Item>
  void separated(std::string_view closer, Item item) {
    while (!accept(closer)) {
      item();
      if (!accept(",") && !at({closer})) unexpected(format_text("\",\" or \"{}\"", closer));
    }
  }

  const Lexeme& peek(std::size_t ahead = 0) const noexcept;
  const Lexeme& next() noexcept;
  /// Whether the lexeme is one of these names or symbols.
  bool at(Words words, std::size_t ahead = 0) const noexcept;
  bool accept(std::string_view word) noexcept;
  void expect(std::string_view word);
  void close_tag();
  const std::string& name();
  [[noreturn]] void unexpected(std::string_view expected) const;
  Node* make(Op op, std::string_view text = {}, std::initializer_list<const Node*> children = {});
  Level nest() { return {depth_, max_nesting, "blocks and brackets"}; }

  std::vector<Lexeme> lexemes_;
  Tree& tree_;
  int& line_;
  std::size_t position_ = 0;
  std::size_t depth_ = 0;
  bool in_loop_ = false;
};

}  // namespace drywood::jinja
