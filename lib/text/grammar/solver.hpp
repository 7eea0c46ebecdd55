// Puts a formula into disjunctive normal form, one level of the value at a time.
//
// It starts from one unrestricted shape for each kind of value, and narrows the list by each
// literal in turn. A test changes a shape or removes it, and a choice replaces it by one copy for
// each branch. A negation is pushed down to the tests, each of which has an exact opposite.
//
// Copies multiply, so those that are plainly empty are dropped at once, and a shape that has
// nothing in common with a negated schema is left as it is. Most uses of `oneOf` end there.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <unordered_map>

#include "grammar/interner.hpp"
#include "grammar/shape.hpp"

namespace drywood::grammar {

class Solver {
 public:
  explicit Solver(Formula& formula);

  /// The values of `type` that satisfy `literal`.
  TypeId meet(TypeId type, Literal literal);
  /// The reference stays valid. Some of the shapes may be empty in ways that `is_empty` misses.
  const Shapes& expand(TypeId type);
  /// True only if no value has the type. It gives up on cycles and on deep nesting.
  bool is_empty(TypeId type);

  /// Adds the key to the shape's properties if it is new there.
  Shape::Property& declare(Shape& shape, WordId key);
  bool applies_to(const Shape::MemberTest& test, WordId key);
  /// The shapes in which one of the declared properties is the witness.
  Shapes with_declared_witness(const Shape& shape, const Shape::MemberTest& test);
  /// All the strings of the shapes, with their lengths built in.
  Dfa language_of(const Shapes& strings);

 private:
  using Op = FormulaNode::Op;
  struct Expansion {
    bool begun = false;
    std::optional<Shapes> shapes{};
  };

  Literal simplify(Literal literal);
  Shapes copy(const Shape& shape);
  void append(Shapes& shapes, Shapes more, Literal origin);
  Shapes pruned(Shapes shapes);
  bool is_plainly_empty(const Shape& shape);
  bool differ_by_tag(const Shapes& a, const Shapes& b);

  Shapes narrow(Shapes shapes, Literal literal);
  Shapes choose_any(const Shape& shape, Literal literal);
  Shapes choose_not_all(const Shape& shape, Literal literal);
  Shapes choose_one(const Shape& shape, Literal literal);
  Shapes choose_none_or_two(const Shape& shape, Literal literal);

  /// These change a shape of the test's kind, and return false if nothing is left of it.
  bool apply(Shape& shape, Literal literal);
  bool apply_to_number(NumberSet& numbers, Literal literal);
  bool apply_to_string(Shape& shape, Literal literal);
  bool apply_to_array(Shape& shape, Literal literal);
  bool apply_to_object(Shape& shape, Literal literal);
  Shape::MemberTest member_test(Shape& shape, Literal literal);
  template <class Keep>
  bool keep_words(Shape& shape, const Keep& keep);

  Formula& formula_;
  Budget& budget_;
  Interner<Literal> types_;
  std::deque<Expansion> expansions_;
  std::unordered_map<Literal, DfaPtr> forbidden_keys_;  ///< For each `names` node.
  std::size_t depth_ = 0;
};

}  // namespace drywood::grammar
