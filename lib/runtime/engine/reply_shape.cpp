#include "engine/reply_shape.hpp"

#include <utility>

#include "base/access.hpp"
#include "base/hash.hpp"
#include "grammar/constraint_impl.hpp"
#include "request/fields.hpp"
#include "tools/tool_support.hpp"
#include "turn/turn_matcher.hpp"

namespace drywood::engine {
namespace {

std::unique_ptr<grammar::TokenMatcher> match_answer(const Tokenizer& tokenizer,
                                                    const Constraint& constraint,
                                                    std::vector<Token> stop_tokens) {
  if (!constraint) return nullptr;
  // A model may have more logits than its tokenizer has tokens. The matcher never allows those.
  std::erase_if(stop_tokens,
                [&](Token token) { return std::cmp_greater_equal(token, tokenizer.size()); });
  return detail::ConstraintImpl::of(constraint)
      .create_matcher(tokenizer, constraint, std::move(stop_tokens));
}

// Replicas and merged requests must give the same ids, and the turns of a conversation must not.
std::uint64_t first_call_id(const Request& request) {
  const SamplingOptions& sampling = request.options.sampling;
  const std::uint64_t seed = sampling.temperature == 0.0F ? 0 : sampling.seed.value_or(0);
  const std::uint64_t parts[]{hash64(std::as_bytes(std::span(request.tokens))), seed};
  return hash64(std::as_bytes(std::span(parts)));
}

turn::TurnRules rules_of(const ChatPrompt& prompt, const Request& request) {
  const GenerateOptions& options = request.options;
  const bool must_call = options.tool_choice == ToolChoice::required;
  turn::TurnRules rules{.start = prompt.start,
                        .reasoning = prompt.reasoning,
                        .calls = prompt.calls,
                        .choice = options.tool_choice,
                        .constrained = options.constraint && !must_call};
  if (must_call && rules.start == TurnStart::in_answer) rules.start = TurnStart::reasoning_closed;
  for (const Tool& tool : request.tools) {
    if (may_call(options, tool.name)) rules.names.push_back(tool.name);
  }
  return rules;
}

}  // namespace

std::unique_ptr<turn::TurnReader> shape_reply(const Tokenizer& tokenizer, const ChatPrompt& prompt,
                                              Request& request, bool continues_text,
                                              LogitOptions& logits) {
  GenerateOptions& options = request.options;
  if (prompt.reasoning == nullptr && prompt.calls == nullptr) {
    logits.constraint = match_answer(tokenizer, options.constraint, options.stop_tokens);
    return nullptr;
  }
  const auto scanner =
      std::make_shared<const turn::TurnScanner>(tokenizer, rules_of(prompt, request));
  if (prompt.reasoning != nullptr &&
      options.reasoning_budget.value_or(SIZE_MAX) < options.max_tokens) {
    logits.turn = scanner;
    logits.reasoning_budget = options.reasoning_budget.value_or(0);
  }
  tools::TurnCalls calls;
  if (prompt.calls != nullptr) {
    // With no stop token, the calls would never end.
    const bool parallel = options.parallel_tool_calls && !options.stop_tokens.empty();
    calls = Access::impl(request.tools.front())
                ->follow_calls(scanner, {request.tools, parallel, first_call_id(request)});
  }
  auto answer =
      scanner->rules().constrained ? match_answer(tokenizer, options.constraint, {}) : nullptr;
  if (answer || calls.matcher) {
    logits.constraint = turn::make_turn_matcher(scanner, std::move(answer),
                                                std::move(calls.matcher), options.stop_tokens);
  }
  return std::make_unique<turn::TurnReader>(scanner, std::move(calls.reader),
                                            std::exchange(options.stop, {}), continues_text);
}

}  // namespace drywood::engine
