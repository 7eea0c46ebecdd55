// Checks a whole text against a constraint, with no vocabulary.
#pragma once

#include <string_view>

#include "drywood/constraint.hpp"

namespace drywood::grammar {

/// JSON may have whitespace around it. Throws if the constraint is refused or passes a limit.
bool satisfies(const Constraint& constraint, std::string_view text);

}  // namespace drywood::grammar
