// Says which tokens may come next in the calls of a turn.
#pragma once

#include <memory>

#include "tools/call_parser.hpp"

namespace drywood::tools {

/// It begins at the first call's opening, and knows no stop tokens.
std::unique_ptr<grammar::TokenMatcher> make_call_matcher(std::shared_ptr<const CallGrammar> calls);

}  // namespace drywood::tools
