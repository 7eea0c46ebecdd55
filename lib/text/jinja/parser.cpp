#include "jinja/parser.hpp"

#include <algorithm>
#include <cstddef>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "jinja/budget.hpp"
#include "jinja/formatting.hpp"
#include "jinja/lexer.hpp"
#include "jinja/syntax.hpp"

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

// The precedence of a lexeme that follows an operand. There, "not" can only begin "not in".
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

class Parser {
 public:
  Parser(std::vector<Lexeme> lexemes, Tree& tree, int& line)
      : lexemes_(std::move(lexemes)), tree_(tree), line_(line) {}

  void parse() { tree_.root = block({}); }

 private:
  using Words = std::initializer_list<std::string_view>;

  /// Calls `item` for each item of a list with commas, up to and including `closer`.
  template <class Item>
  void separated(std::string_view closer, Item item) {
    while (!accept(closer)) {
      item();
      if (!accept(",") && !at({closer})) unexpected(format_text("\",\" or \"{}\"", closer));
    }
  }

  const Lexeme& peek(std::size_t ahead = 0) const noexcept {
    return lexemes_[std::min(position_ + ahead, lexemes_.size() - 1)];
  }

  const Lexeme& next() noexcept {
    const Lexeme& lexeme = peek();
    ++position_;
    line_ = lexeme.line;
    return lexeme;
  }

  // Whether the lexeme is one of these names or symbols.
  bool at(Words words, std::size_t ahead = 0) const noexcept {
    const Lexeme& lexeme = peek(ahead);
    return (lexeme.kind == Lex::name || lexeme.kind == Lex::symbol) &&
           std::find(words.begin(), words.end(), lexeme.text) != words.end();
  }

  bool accept(std::string_view word) noexcept {
    if (!at({word})) return false;
    next();
    return true;
  }

  void expect(std::string_view word) {
    if (!accept(word)) unexpected(quote(word));
  }

  void close_tag() {
    if (peek().kind != Lex::close) unexpected("the end of the tag");
    next();
  }

  const std::string& name() {
    if (peek().kind != Lex::name) unexpected("a name");
    return next().text;
  }

  [[noreturn]] void unexpected(std::string_view expected) const {
    line_ = peek().line;
    fail(ErrorCode::corrupt, "expected {}, found {}", expected,
         peek().kind == Lex::end ? "the end of the template" : quote(peek().text));
  }

  Node* make(Op op, std::string_view text = {}, std::initializer_list<const Node*> children = {}) {
    return &tree_.nodes.emplace_back(Node{op, line_, std::string(text), children});
  }

  // Parses statements up to a tag that begins with one of `closers`, and stops before that word.
  const Node* block(Words closers) {
    const DepthGuard nesting = nest();
    Node* node = make(Op::block);
    while (peek().kind != Lex::end) {
      const Lexeme& lexeme = next();
      if (lexeme.kind == Lex::text) {
        node->children.push_back(make(Op::text, lexeme.text));
        continue;
      }
      if (lexeme.kind == Lex::open_block && at(closers)) return node;
      node->children.push_back(lexeme.kind == Lex::open_block
                                   ? statement()
                                   : make(Op::output, {}, {tuple_or_expression()}));
      close_tag();
    }
    if (closers.size() != 0) unexpected(quote(*closers.begin()));
    return node;
  }

  const Node* closed_block(std::string_view closer) {
    close_tag();
    const Node* body = block({closer});
    next();
    return body;
  }

  // A block that `break` and `continue` cannot leave.
  const Node* detached_block(std::string_view closer) {
    const bool outer = std::exchange(in_loop_, false);
    const Node* body = closed_block(closer);
    in_loop_ = outer;
    return body;
  }

  // Parses one statement, from after its "{%" to before its last "%}".
  const Node* statement() {
    if (accept("if")) return if_statement();
    if (accept("for")) return for_statement();
    if (accept("set")) return set_statement();
    if (accept("with")) return with_statement();
    if (accept("macro")) return macro_statement();
    if (accept("call")) return call_statement();
    if (accept("filter")) return make(Op::output, {}, {captured("endfilter", true)});
    if (accept("generation")) return make(Op::with, {}, {detached_block("endgeneration")});
    const std::string& word = name();
    if (word == "break" || word == "continue") {
      if (!in_loop_) fail(ErrorCode::corrupt, "{} is outside a loop", quote(word));
      return make(Op::stop_loop, word);
    }
    if (word.starts_with("end") || word == "else" || word == "elif") {
      fail(ErrorCode::corrupt, "{} does not match the open block", quote(word));
    }
    fail(ErrorCode::unsupported, "the tag {} is not supported", quote(word));
  }

  const Node* if_statement() {
    Node* node = make(Op::branch);
    do {
      node->children.push_back(tuple_or_expression(false));
      close_tag();
      node->children.push_back(block({"endif", "elif", "else"}));
    } while (accept("elif"));
    if (next().text == "else") node->children.push_back(closed_block("endif"));
    return node;
  }

  const Node* for_statement() {
    Node* node = make(Op::loop, {}, {target()});
    expect("in");
    node->children.push_back(tuple_or_expression(false));
    node->children.push_back(accept("if") ? expression() : nullptr);
    if (accept("recursive")) node->text = "recursive";
    close_tag();
    const bool outer = std::exchange(in_loop_, true);
    node->children.push_back(block({"endfor", "else"}));
    in_loop_ = outer;
    node->children.push_back(next().text == "else" ? closed_block("endfor") : make(Op::block));
    return node;
  }

  const Node* set_statement() {
    Node* node = make(Op::assign);
    if (at({"."}, 1)) {
      const Node* object = make(Op::name, name());
      next();
      node->children.push_back(make(Op::attribute, name(), {object}));
    } else {
      node->children.push_back(target());
    }
    node->children.push_back(accept("=") ? tuple_or_expression() : captured("endset", false));
    return node;
  }

  const Node* with_statement() {
    Node* node = make(Op::with, {}, {nullptr});
    while (peek().kind != Lex::close) {
      if (node->size() > 1) expect(",");
      const Node* left = target();
      expect("=");
      node->children.push_back(make(Op::assign, {}, {left, expression()}));
    }
    node->children[0] = closed_block("endwith");
    return node;
  }

  const Node* macro_statement() {
    Node* macro = macro_head(name());
    macro->children[0] = detached_block("endmacro");
    return make(Op::assign, {}, {make(Op::name, macro->text), macro});
  }

  // The block becomes a macro, which the call gets as its argument `caller`.
  const Node* call_statement() {
    Node* caller = macro_head("caller");
    Node* call = expression();
    if (call->op != Op::call) fail(ErrorCode::corrupt, "a call block needs a call");
    caller->children[0] = detached_block("endcall");
    call->children.push_back(make(Op::labelled, "caller", {caller}));
    return make(Op::output, {}, {call});
  }

  // The output of a block, through the filters that its opening tag names.
  const Node* captured(std::string_view closer, bool starts_with_filter) {
    Node* capture = make(Op::capture);
    const Node* value = starts_with_filter ? filter(capture) : capture;
    while (accept("|")) value = filter(value);
    capture->children.push_back(detached_block(closer));
    return value;
  }

  const Node* target() {
    const DepthGuard nesting = nest();
    Node* tuple = make(Op::tuple);
    do {
      if (tuple->size() > 0 && at({"in", "=", ")"})) break;
      const bool nested = accept("(");
      tuple->children.push_back(nested ? target() : make(Op::name, name()));
      if (nested) expect(")");
      if (tuple->size() == 1 && !at({","})) return tuple->children[0];
    } while (accept(","));
    return tuple;
  }

  // Parses a macro's parameters. The node's first child is left null for the body.
  Node* macro_head(std::string_view macro_name) {
    Node* macro = make(Op::macro, macro_name, {nullptr});
    if (!accept("(")) return macro;
    separated(")", [&] {
      const std::string& parameter = name();
      const Node* fallback = accept("=") ? expression() : make(Op::undefined);
      macro->children.push_back(make(Op::labelled, parameter, {fallback}));
    });
    return macro;
  }

  const Node* tuple_or_expression(bool with_conditional = true) {
    const auto item = [&] { return with_conditional ? expression() : operation(or_level); };
    const Node* first = item();
    if (!at({","})) return first;
    Node* tuple = make(Op::tuple, {}, {first});
    while (accept(",") && peek().kind != Lex::close) tuple->children.push_back(item());
    return tuple;
  }

  Node* expression() {
    const DepthGuard nesting = nest();
    Node* node = operation(or_level);
    while (accept("if")) {
      const Node* condition = operation(or_level);
      const Node* otherwise = accept("else") ? expression() : make(Op::undefined);
      node = make(Op::conditional, {}, {condition, node, otherwise});
    }
    return node;
  }

  // Every operator groups to the left; in Jinja, unlike Python, that includes "**".
  Node* operation(int lowest_precedence) {
    Node* left = nullptr;
    if (lowest_precedence <= not_level && accept("not")) {
      const DepthGuard nesting = nest();
      left = make(Op::unary, "not", {operation(not_level)});
    } else {
      left = unary(true);
    }
    for (Precedence found; (found = precedence_of(peek())) >= lowest_precedence;) {
      const DepthGuard nesting = nest();
      if (found == comparison_level) {
        left = comparison(left);
      } else {
        left = make(found <= and_level ? Op::logical : Op::binary, next().text, {left});
        left->children.push_back(operation(found + 1));
      }
    }
    return left;
  }

  Node* comparison(Node* first) {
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

  // A sign binds more tightly than a filter: `-x|abs` is `(-x)|abs`.
  Node* unary(bool with_filters) {
    Node* node = nullptr;
    if (at({"-", "+"})) {
      const DepthGuard nesting = nest();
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

  Node* primary() {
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

  Node* number() {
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

  Node* bracketed() {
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

  Node* postfix(Node* node) {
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

  Node* subscript(const Node* object) {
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

  Node* filter(const Node* operand) {
    Node* node = make(Op::filter, name(), {operand});
    return accept("(") ? arguments(node) : node;
  }

  Node* test(const Node* operand) {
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

  // Parses a call's arguments, starting after the opening bracket.
  Node* arguments(Node* call) {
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

  DepthGuard nest() { return {depth_, max_nesting, "blocks and brackets"}; }

  std::vector<Lexeme> lexemes_;
  Tree& tree_;
  int& line_;
  std::size_t position_ = 0;
  std::size_t depth_ = 0;
  bool in_loop_ = false;
};

}  // namespace

void parse(std::string_view source, Tree& tree, int& line) {
  Parser(lex(source, line), tree, line).parse();
}

}  // namespace drywood::jinja
