// A shape is a set of JSON values of one kind, described with no "or" and no "not" at its own
// level. What lies inside an array or an object is described by types, which `Solver` expands into
// shapes only when asked. That is how a schema can refer to itself.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "grammar/formula.hpp"

namespace drywood::grammar {

/// A conjunction of literals, numbered by `Solver`.
using TypeId = std::uint32_t;
constexpr TypeId any_type = 0;
constexpr TypeId no_type = 1;

struct Shape {
  /// A bound on how many items, from index `from` on, satisfy `test`.
  struct ItemCount {
    Literal test;
    std::uint32_t from;
    std::uint32_t bound;
    bool upper;
    friend bool operator==(const ItemCount&, const ItemCount&) = default;
  };
  struct Property {
    WordId key;
    TypeId type;
    bool required = false;
    friend bool operator==(const Property&, const Property&) = default;
  };
  /// About the members whose keys are in `keys` and not in the `list` of the node `origin`. Those
  /// in that list are all among the shape's `properties`.
  struct MemberTest {
    Literal origin;
    DfaPtr keys;  ///< Null for all.
    Literal value;
    friend bool operator==(const MemberTest&, const MemberTest&) = default;
  };

  JsonKind kind;
  /// Characters, items or members.
  std::uint32_t min_size = 0;
  std::uint32_t max_size = unbounded;

  NumberSet numbers{};

  /// If set, it says all about a string, and the size and `language` are not used.
  std::optional<std::vector<WordId>> words{};
  DfaPtr language{};  ///< Null for all.

  std::vector<TypeId> first_items{};
  TypeId other_items = any_type;
  std::vector<ItemCount> item_counts{};
  std::optional<Literal> unique_items{};  ///< The node that demands them.

  std::vector<Property> properties{};  ///< In the schema's order.
  /// Every such member passes. The types of `properties` already include these tests.
  std::vector<MemberTest> every_member{};
  /// At least one such member, its witness, is present and passes. These come from negations.
  std::vector<MemberTest> some_member{};

  friend bool operator==(const Shape&, const Shape&) = default;
};

using Shapes = std::vector<Shape>;

}  // namespace drywood::grammar
