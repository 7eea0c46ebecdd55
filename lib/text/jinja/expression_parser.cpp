#include "jinja/formatting.hpp"
#include "jinja/parser.hpp"

namespace drywood::jinja {
namespace {

enum Precedence {
  no_operator,
  or_level,
  and_level,
  not_level,
  comparison_level,
  sum_level,
  concatenation_level,
  product_level,
  power_level,
};

// Of a lexeme that follows an operand, where "not" can only begin "not in".
Precedence precedence_of(const Lexeme& lexeme) {
  constexpr std::pair<std::string_view, Precedence> table[] = {
      {"or", or_level},           {"and", and_level},       {"==", comparison_level},
      {"!=", comparison_level},   {"<", comparison_level},  {"<=", comparison_level},
      {">", comparison_level},    {">=", comparison_level}, {"in", comparison_level},
      {"not", comparison_level},  {"+", sum_level},         {"-", sum_level},
      {"~", concatenation_level}, {"*", product_level},     {"/", product_level},
      {"//", product_level},      {"%", product_level},     {"**", power_level}};
  if (lexeme.kind != Lex::name && lexeme.kind != Lex::symbol) return no_operator;
  for (const auto& [symbol, precedence] : table) {
    if (symbol == lexeme.text) return precedence;
  }
  return no_operator;
}

std::optional<std::int64_t> parse_integer_literal(std::string_view text) {
  const std::size_t prefix = text.size() > 1 ? std::string_view("bBoOxX").find(text[1]) : npos;
  if (prefix == npos) return parse_number<std::int64_t>(text);
  return parse_number<std::int64_t>(text.substr(2), prefix < 2 ? 2 : prefix < 4 ? 8 : 16);
}

}  // namespace

const Node* Parser::tuple_or_expression(bool with_conditional) {
  const auto item = [&] { return with_conditional ? expression() : operation(or_level); };
  const Node* first = item();
  if (!at({","})) return first;
  Node* tuple = make(Op::tuple, {}, {first});
  while (accept(",") && peek().kind != Lex::close) tuple->children.push_back(item());
  return tuple;
}

Node* Parser::expression() {
  const Level level = nest();
  Node* node = operation(or_level);
  while (accept("if")) {
    const Node* condition = operation(or_level);
    const Node* otherwise = accept("else") ? expression() : make(Op::undefined);
    node = make(Op::conditional, {}, {condition, node, otherwise});
  }
  return node;
}

// Every operator groups to the left; in Jinja, unlike Python, that includes "**".
Node* Parser::operation(int lowest_precedence) {
  Node* left = nullptr;
  if (lowest_precedence <= not_level && accept("not")) {
    const Level level = nest();
    left = make(Op::unary, "not", {operation(not_level)});
  } else {
    left = unary(true);
  }
  for (Precedence found; (found = precedence_of(peek())) >= lowest_precedence;) {
    const Level level = nest();
    if (found == comparison_level) {
      left = comparison(left);
    } else {
      left = make(found <= and_level ? Op::logical : Op::binary, next().text, {left});
      left->children.push_back(operation(found + 1));
    }
  }
  return left;
}

Node* Parser::comparison(Node* first) {
  Node* chain = make(Op::comparison, {}, {first});
  while (precedence_of(peek()) == comparison_level) {
    std::string_view symbol = next().text;
    if (symbol == "not") {
      expect("in");
      symbol = "not in";
    }
    chain->children.push_back(make(Op::labelled, symbol, {operation(sum_level)}));
  }
  return chain;
}

// Filters take in a sign: `-x|abs` is `(-x)|abs`.
Node* Parser::unary(bool with_filters) {
  Node* node = nullptr;
  if (at({"-", "+"})) {
    const Level level = nest();
    node = make(Op::unary, next().text);
    node->children.push_back(unary(false));
  } else {
    node = postfix(primary());
  }
  while (with_filters && at({"|", "is", "("})) {
    const std::string& word = next().text;
    node = word == "|"    ? filter(node)
           : word == "is" ? test(node)
                          : arguments(make(Op::call, {}, {node}));
  }
  return node;
}

Node* Parser::primary() {
  const Lex kind = peek().kind;
  if (kind == Lex::integer || kind == Lex::real) return number();
  if (kind == Lex::string) {
    Node* node = make(Op::string);
    while (peek().kind == Lex::string) node->text += next().text;
    return node;
  }
  if (kind != Lex::name) return bracketed();
  const std::string& word = next().text;
  if (word == "none" || word == "None") return make(Op::none);
  const bool truth = word == "true" || word == "True";
  if (!truth && word != "false" && word != "False") return make(Op::name, word);
  Node* node = make(Op::boolean);
  node->integer = truth ? 1 : 0;
  return node;
}

Node* Parser::number() {
  const Lexeme& lexeme = next();
  const auto integer = parse_integer_literal(lexeme.text);
  const auto real = parse_number<double>(lexeme.text);
  if (lexeme.kind == Lex::integer ? !integer : !real) {
    fail(ErrorCode::corrupt, "expected a number that fits 64 bits, found {}", quote(lexeme.text));
  }
  Node* node = make(lexeme.kind == Lex::integer ? Op::integer : Op::real);
  node->integer = integer.value_or(0);
  node->real = real.value_or(0);
  return node;
}

Node* Parser::bracketed() {
  if (accept("(")) {
    if (accept(")")) return make(Op::tuple);
    Node* node = expression();
    if (accept(")")) return node;
    if (!accept(",")) unexpected("\")\"");
    Node* tuple = make(Op::tuple, {}, {node});
    separated(")", [&] { tuple->children.push_back(expression()); });
    return tuple;
  }
  if (accept("[")) {
    Node* list = make(Op::list);
    separated("]", [&] { list->children.push_back(expression()); });
    return list;
  }
  if (!accept("{")) unexpected("an expression");
  Node* dict = make(Op::dict);
  separated("}", [&] {
    dict->children.push_back(expression());
    expect(":");
    dict->children.push_back(expression());
  });
  return dict;
}

Node* Parser::postfix(Node* node) {
  while (true) {
    if (accept(".")) {
      node = peek().kind == Lex::integer ? make(Op::subscript, {}, {node, number()})
                                         : make(Op::attribute, name(), {node});
    } else if (accept("[")) {
      node = subscript(node);
    } else if (accept("(")) {
      node = arguments(make(Op::call, {}, {node}));
    } else {
      return node;
    }
  }
}

Node* Parser::subscript(const Node* object) {
  const auto bound = [&] { return at({":", "]"}) ? make(Op::none) : expression(); };
  Node* node = make(Op::subscript, {}, {object, at({":"}) ? make(Op::none) : expression()});
  if (accept(":")) {
    node->op = Op::slice;
    node->children.push_back(bound());
    node->children.push_back(accept(":") ? bound() : make(Op::none));
  }
  expect("]");
  return node;
}

Node* Parser::filter(const Node* operand) {
  Node* node = make(Op::filter, name(), {operand});
  return accept("(") ? arguments(node) : node;
}

Node* Parser::test(const Node* operand) {
  const bool negated = accept("not");
  Node* node = make(Op::test, name(), {operand});
  const Lex kind = peek().kind;
  if (accept("(")) {
    arguments(node);
  } else if (kind == Lex::symbol ? at({"[", "{"})
                                 : kind != Lex::close && !at({"else", "or", "and", "if"})) {
    node->children.push_back(postfix(primary()));
  }
  return negated ? make(Op::unary, "not", {node}) : node;
}

// From after the opening bracket.
Node* Parser::arguments(Node* call) {
  separated(")", [&] {
    if (call->size() > max_arguments) {
      fail(ErrorCode::limit_exceeded, "a call has more than {} arguments", max_arguments);
    }
    if (at({"*", "**"}))
      fail(ErrorCode::unsupported, "unpacking arguments with * is not supported");
    if (peek().kind != Lex::name || !at({"="}, 1)) return call->children.push_back(expression());
    const std::string& label = next().text;
    next();
    call->children.push_back(make(Op::labelled, label, {expression()}));
  });
  return call;
}

}  // namespace drywood::jinja
