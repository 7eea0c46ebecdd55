// What a `Constraint` holds.
#pragma once

#include <string>
#include <vector>

#include "drywood/constraint.hpp"
#include "grammar/token_matcher.hpp"

namespace drywood {

struct detail::ConstraintImpl {
  std::string source;
  std::vector<std::string> choices;
  /// The engine calls `TokenMatcher::create` only through this pointer. So the linker leaves this
  /// folder, about half a megabyte, out of a host that never makes a constraint.
  decltype(&grammar::TokenMatcher::create) create_matcher;

  /// Throws if memory ran out when the constraint was made.
  static const ConstraintImpl& of(const Constraint& constraint);
};

}  // namespace drywood
