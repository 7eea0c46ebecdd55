// A recursive descent parser for templates, with Jinja's precedence.
#pragma once

#include <string_view>

#include "jinja/syntax.hpp"

namespace drywood::jinja {

/// Adds the nodes of `source` to `tree`. If this throws, `line` tells where.
void parse(std::string_view source, Tree& tree, int& line);

}  // namespace drywood::jinja
