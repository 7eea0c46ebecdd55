// The constraint on a whole turn. Reasoning is free, the answer's text follows the request's own
// constraint, and the calls follow their tools' schemas.
#pragma once

#include <memory>
#include <vector>

#include "grammar/token_matcher.hpp"
#include "turn/turn_scanner.hpp"

namespace drywood::turn {

/// `answer` is null for free text, and `calls` if there are no tools. One of them must be given,
/// and neither has stop tokens of its own. A turn that owes a call or a constrained answer cannot
/// stop in its reasoning.
std::unique_ptr<grammar::TokenMatcher> make_turn_matcher(
    std::shared_ptr<const TurnScanner> scanner, std::unique_ptr<grammar::TokenMatcher> answer,
    std::unique_ptr<grammar::TokenMatcher> calls, std::vector<Token> stop_tokens);

}  // namespace drywood::turn
