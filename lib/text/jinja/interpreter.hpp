// Walks the tree of a template, for one rendering.
#pragma once

#include <ctime>

#include "jinja/syntax.hpp"
#include "jinja/value.hpp"

namespace drywood::jinja {

/// Returns the output of the template. If this throws, `line` tells where.
Text interpret(const Node& root, Budget& budget, const Dict& variables, std::time_t now, int& line);

}  // namespace drywood::jinja
