// The tree of a parsed template.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <string>
#include <vector>

namespace drywood::jinja {

/// Each comment gives the node's `text`, if it has one, and then its children.
enum class Op {
  // Statements.
  block,      ///< statements...
  text,       ///< "text"
  output,     ///< value
  branch,     ///< (condition, block)..., and perhaps the block of `else`
  loop,       ///< "recursive" or ""; target, items, condition or null, block, block of `else`
  assign,     ///< target, value; a target is a name, a tuple of targets or an attribute
  with,       ///< block, assignments...
  stop_loop,  ///< "break" or "continue"

  // Expressions.
  undefined,
  none,
  boolean,
  integer,
  real,
  string,       ///< "text"
  name,         ///< "name"
  list,         ///< items...
  tuple,        ///< items...
  dict,         ///< (key, value)...
  attribute,    ///< "name"; object
  subscript,    ///< object, key
  slice,        ///< object, start, stop, step
  unary,        ///< "-", "+" or "not"; operand
  binary,       ///< "symbol"; left, right
  logical,      ///< "and" or "or"; left, right
  comparison,   ///< first operand, labelled operands...
  conditional,  ///< condition, value if true, value if false
  call,         ///< callee, arguments...; a named argument is labelled
  filter,       ///< "name"; operand, arguments...
  test,         ///< "name"; operand, arguments...
  labelled,     ///< "label"; value
  capture,      ///< block, whose output is the value
  macro,        ///< "name"; block, parameters as labelled defaults...
};

struct Node {
  Op op;
  int line;
  std::string text{};
  std::vector<const Node*> children{};
  std::int64_t integer = 0;  ///< Also of a boolean.
  double real = 0;

  const Node& operator[](std::size_t index) const noexcept { return *children[index]; }
  std::size_t size() const noexcept { return children.size(); }
};

/// The tree owns all nodes in one container, so destroying a deep tree takes no recursion.
struct Tree {
  std::deque<Node> nodes;
  const Node* root = nullptr;
};

}  // namespace drywood::jinja
