// What a `Constraint` holds.
#pragma once

#include <string>
#include <vector>

#include "drywood/constraint.hpp"
#include "grammar/token_matcher.hpp"
#include "grammar/validator.hpp"

namespace drywood {

struct detail::ConstraintImpl {
  std::string source;
  std::vector<std::string> choices;
  /// The engine and the router call these two only through the pointers. So the linker leaves this
  /// folder, about half a megabyte, out of a host that never makes a constraint.
  decltype(&grammar::TokenMatcher::create) create_matcher;
  decltype(&grammar::satisfies) satisfies;

  /// Throws if memory ran out when the constraint was made.
  static const ConstraintImpl& of(const Constraint& constraint);
};

}  // namespace drywood
