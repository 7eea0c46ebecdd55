#include <utility>

#include "jinja/parser.hpp"

namespace drywood::jinja {

// Stops inside the tag that begins with one of `closers`, before that word.
const Node* Parser::block(Words closers) {
  const Level level = nest();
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

const Node* Parser::closed_block(std::string_view closer) {
  close_tag();
  const Node* body = block({closer});
  next();
  return body;
}

// A block that `break` and `continue` cannot leave.
const Node* Parser::detached_block(std::string_view closer) {
  const bool outer = std::exchange(in_loop_, false);
  const Node* body = closed_block(closer);
  in_loop_ = outer;
  return body;
}

// From after "{%" to before the statement's last "%}".
const Node* Parser::statement() {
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

const Node* Parser::if_statement() {
  Node* node = make(Op::branch);
  do {
    node->children.push_back(tuple_or_expression(false));
    close_tag();
    node->children.push_back(block({"endif", "elif", "else"}));
  } while (accept("elif"));
  if (next().text == "else") node->children.push_back(closed_block("endif"));
  return node;
}

const Node* Parser::for_statement() {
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

const Node* Parser::set_statement() {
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

const Node* Parser::with_statement() {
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

const Node* Parser::macro_statement() {
  Node* macro = macro_head(name());
  macro->children[0] = detached_block("endmacro");
  return make(Op::assign, {}, {make(Op::name, macro->text), macro});
}

// The block becomes a macro, which the call gets as its argument `caller`.
const Node* Parser::call_statement() {
  Node* caller = macro_head("caller");
  Node* call = expression();
  if (call->op != Op::call) fail(ErrorCode::corrupt, "a call block needs a call");
  caller->children[0] = detached_block("endcall");
  call->children.push_back(make(Op::labelled, "caller", {caller}));
  return make(Op::output, {}, {call});
}

// The output of a block, through the filters that its opening tag names.
const Node* Parser::captured(std::string_view closer, bool starts_with_filter) {
  Node* capture = make(Op::capture);
  const Node* value = starts_with_filter ? filter(capture) : capture;
  while (accept("|")) value = filter(value);
  capture->children.push_back(detached_block(closer));
  return value;
}

const Node* Parser::target() {
  const Level level = nest();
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

// A macro with its parameters, and a place for its block.
Node* Parser::macro_head(std::string_view macro_name) {
  Node* macro = make(Op::macro, macro_name, {nullptr});
  if (!accept("(")) return macro;
  separated(")", [&] {
    const std::string& parameter = name();
    const Node* fallback = accept("=") ? expression() : make(Op::undefined);
    macro->children.push_back(make(Op::labelled, parameter, {fallback}));
  });
  return macro;
}

}  // namespace drywood::jinja
