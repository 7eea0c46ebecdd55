// Scores continuations of a prompt, as requests that ask only for their own log-probabilities.
#include <algorithm>
#include <deque>

#include "base/error.hpp"
#include "engine/engine_impl.hpp"
#include "request/fields.hpp"
#include "tokenizer/tokenizer_impl.hpp"

namespace drywood {
namespace {

// A word is split differently at the start of a text than after other text, so a continuation is
// tokenized behind the end of its prompt. If a token would span the two, a line break stands in for
// that end, which leaves the prompt's own tokens as they are.
std::vector<Token> continuation_tokens(const Tokenizer& tokenizer, std::span<const Token> prompt,
                                       const std::string& text) {
  constexpr std::size_t most_context = 8;
  const tables::View& view = detail::TokenizerImpl::of(tokenizer).view;
  std::size_t plain = 0;
  while (plain < std::min(prompt.size(), most_context) &&
         !view.is_special(prompt[prompt.size() - 1 - plain])) {
    ++plain;
  }
  const std::string end = unwrap(tokenizer.decode(prompt.last(plain), {.continuation = true}));
  for (const std::string& before : {end, std::string("\n")}) {
    const std::vector<Token> start = unwrap(tokenizer.encode(before));
    std::vector<Token> all = unwrap(tokenizer.encode(before + text));
    const auto [in_start, rest] = std::ranges::mismatch(start, all);
    if (in_start == start.end() && rest != all.end()) return {rest, all.end()};
  }
  return unwrap(tokenizer.encode(text));
}

std::vector<double> score_continuations(const std::shared_ptr<detail::EngineImpl>& engine,
                                        const Request& given,
                                        const std::vector<std::string>& continuations) {
  check_one_input(given);
  const Clock& clock = engine->registry()->clock();
  const Time start = clock.now();
  Request copy{given.prompt, given.messages, given.tokens, {}, given.render, given.tools};
  const std::vector<Token> prompt = engine->input().tokenize(copy).tokens;
  engine->input().check_prompt(prompt);

  std::vector<double> scores;
  std::deque<Reply> replies;
  const auto collect = [&] {
    const Completion& done = replies.front().wait();
    unwrap(done.status);
    double sum = 0;
    for (const TokenLogprob& token : done.prompt_logprobs) sum += token.logprob;
    scores.push_back(sum);
    replies.pop_front();
  };
  for (const std::string& text : continuations) {
    engine->input().check_text_size(text.size());
    const std::vector<Token> own = continuation_tokens(engine->model().tokenizer(), prompt, text);
    if (own.empty()) {
      fail(ErrorCode::invalid_argument, "continuation {}: expected text, found {}",
           scores.size() + replies.size() + 1, quote(text));
    }
    const GenerateOptions& options = given.options;
    Request request{.tokens = prompt,
                    .options = {.max_tokens = 0,
                                .priority = options.priority,
                                .cancel = options.cancel,
                                .tenant = options.tenant,
                                .tenant_priority = options.tenant_priority,
                                .prompt_logprobs = own.size(),
                                .adapter = options.adapter}};
    request.tokens.insert(request.tokens.end(), own.begin(), own.end());
    // No more are in flight than can run at once, so a long list does not fill the queue.
    if (replies.size() == engine->core().settings().max_running) collect();
    if (options.deadline) {
      request.options.deadline = *options.deadline - Milliseconds(clock.now() - start);
    }
    const auto reply = make_reply(engine->registry(), request.options);
    replies.push_back(engine->submit(reply, {std::move(request)}));
  }
  while (!replies.empty()) collect();
  return scores;
}

}  // namespace

Result<std::vector<double>> Engine::score(const Request& prompt,
                                          const std::vector<std::string>& continuations) {
  return guard(
      [&] { return score_continuations(hold_owner(impl_, "Engine"), prompt, continuations); });
}

Result<std::vector<double>> Engine::score(std::string_view prompt,
                                          const std::vector<std::string>& continuations) {
  return guard(
      [&] { return unwrap(score(Request{.prompt = std::string(prompt)}, continuations)); });
}

}  // namespace drywood
