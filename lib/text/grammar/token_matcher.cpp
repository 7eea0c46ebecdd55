#include "grammar/token_matcher.hpp"

#include <algorithm>
#include <type_traits>
#include <utility>

#include "grammar/draft_tokens.hpp"
#include "grammar/earley.hpp"
#include "grammar/json_masker.hpp"
#include "grammar/prediction.hpp"
#include "grammar/text_parser.hpp"
#include "tokenizer/tokenizer_impl.hpp"

namespace drywood::grammar {
namespace {

/// How many of the last steps are tokenized again with a draft.
constexpr std::size_t draft_context_steps = 2;
/// How much of a text's start shows its layout.
constexpr std::size_t layout_bytes = 256;

template <class Masker>
class MatcherFor final : public TokenMatcher {
 public:
  template <class... Arguments>
  MatcherFor(const Tokenizer& tokenizer, std::shared_ptr<const CompiledConstraint> compiled,
             std::vector<Token> stop_tokens, const Arguments&... arguments)
      : tokenizer_(tokenizer),
        vocabulary_(TokenizerIndex::of(tokenizer).vocabulary),
        compiled_(std::move(compiled)),
        stop_tokens_(std::move(stop_tokens)),
        parser_(arguments..., budget_),
        masker_(parser_, vocabulary_, budget_),
        steps_{{parser_.start(), 0, parser_.is_complete(parser_.start()), false}} {}

  const Vocabulary& vocabulary() const noexcept override { return vocabulary_; }

  void fill_mask(Mask mask) override {
    std::fill(mask.begin(), mask.end(), 0);
    if (steps_.back().stopped) return;
    masker_.fill(begin_call(), mask);
    for (const Token token : stop_tokens_) set_allowed(mask, token, is_complete());
  }

  bool allows(Token token) override {
    if (is_stop(token)) return is_complete() && !steps_.back().stopped;
    Cursor cursor = begin_call();
    return read_token(cursor, token);
  }

  bool advance(Token token) override {
    if (!is_stop(token)) {
      return !vocabulary_.bytes(token).empty() && advance_bytes(vocabulary_.bytes(token));
    }
    if (!allows(token)) return false;
    steps_.push_back({steps_.back().cursor, steps_.back().text_size, true, true});
    return true;
  }

  bool advance_bytes(std::string_view bytes) override {
    Cursor cursor = begin_call();
    if (!read(cursor, bytes)) return false;
    text_.resize(steps_.back().text_size);
    text_ += bytes;
    steps_.push_back({cursor, text_.size(), parser_.is_complete(cursor), false});
    return true;
  }

  std::size_t position() const noexcept override { return steps_.size() - 1; }

  void roll_back_to(std::size_t position) noexcept override {
    if (position < steps_.size()) steps_.resize(position + 1);
  }

  bool is_complete() const noexcept override { return steps_.back().complete; }

  bool is_finished() override {
    const Cursor cursor = begin_call();
    bool finished = is_complete();
    for (int value = 0; finished && value < 256; ++value) {
      Cursor next = cursor;
      finished = !read(next, std::string(1, static_cast<char>(value)));
    }
    return finished;
  }

  std::vector<Token> forced_tokens(std::size_t limit) override {
    limit = std::min(limit, max_draft_tokens);
    const std::string bytes = forced_bytes(limit * draft_bytes_per_token);
    std::vector<Token> tokens = split(bytes, limit);
    Cursor end = begin_call();
    read(end, bytes);
    TrieWalker<Parser> walker(parser_);
    std::string_view rest = bytes;
    for (std::size_t i = 0; i < tokens.size(); ++i) {
      bool replaceable = false;
      if (const std::uint32_t node = vocabulary_.all().find(rest); node != 0) {
        walker.walk(vocabulary_.all(), node, end, [&](Token) { replaceable = true; });
      }
      rest.remove_prefix(vocabulary_.bytes(tokens[i]).size());
      if (replaceable) tokens.resize(i);
    }
    return tokens;
  }

  std::vector<Token> likely_tokens(std::size_t limit) override {
    limit = std::min(limit, max_draft_tokens);
    return split(likely_bytes(limit * draft_bytes_per_token), limit);
  }

 private:
  using Parser = typename Masker::Parser;
  using Cursor = typename Parser::Cursor;

  struct Step {
    Cursor cursor;
    std::size_t text_size;
    bool complete;
    bool stopped;
  };

  /// Gives the call its own budget, and the cursor to start from.
  const Cursor& begin_call() noexcept {
    budget_.refill();
    return steps_.back().cursor;
  }

  std::string_view text() const noexcept { return {text_.data(), steps_.back().text_size}; }

  bool is_stop(Token token) const noexcept {
    return std::find(stop_tokens_.begin(), stop_tokens_.end(), token) != stop_tokens_.end();
  }

  bool read(Cursor& cursor, std::string_view bytes) {
    return !steps_.back().stopped && std::all_of(bytes.begin(), bytes.end(), [&](char byte) {
      return parser_.step(cursor, static_cast<std::uint8_t>(byte));
    });
  }

  bool read_token(Cursor& cursor, Token token) {
    const std::string_view bytes = vocabulary_.bytes(token);
    return !bytes.empty() && !is_stop(token) && read(cursor, bytes);
  }

  std::string forced_bytes(std::size_t limit) {
    return predict(limit, [&](const Cursor& cursor) { return only_byte(parser_, cursor); });
  }

  std::string likely_bytes(std::size_t limit) {
    if constexpr (std::is_same_v<Parser, JsonParser>) {
      const JsonLayout layout = JsonLayout::of(text().substr(0, layout_bytes));
      return predict(limit,
                     [&](const Cursor& cursor) { return likely_byte(parser_, cursor, layout); });
    } else {
      return forced_bytes(limit);
    }
  }

  template <class Guess>
  std::string predict(std::size_t limit, const Guess& guess) {
    std::string bytes;
    Cursor cursor = begin_call();
    while (bytes.size() < limit && !parser_.is_complete(cursor) &&
           budget_.spent() < max_guess_work) {
      const std::optional<std::uint8_t> byte = guess(cursor);
      if (!byte || !parser_.step(cursor, *byte)) break;
      bytes += static_cast<char>(*byte);
    }
    return bytes;
  }

  std::vector<Token> split(std::string_view bytes, std::size_t limit) {
    if (bytes.empty()) return {};
    const Step& context = steps_[position() - std::min(position(), draft_context_steps)];
    std::vector<Token> tokens =
        tokens_after(tokenizer_, vocabulary_, text().substr(context.text_size), bytes);
    Cursor cursor = begin_call();
    std::size_t kept = 0;
    while (kept < std::min(limit, tokens.size()) && read_token(cursor, tokens[kept])) ++kept;
    tokens.resize(kept);
    return tokens;
  }

  Tokenizer tokenizer_;
  const Vocabulary& vocabulary_;
  std::shared_ptr<const CompiledConstraint> compiled_;
  std::vector<Token> stop_tokens_;
  Budget budget_{max_step_work, "follow"};
  Parser parser_;
  Masker masker_;
  std::vector<Step> steps_;
  std::string text_;  ///< After a rollback, it may run on past the last step.
};

}  // namespace

TokenizerIndex& TokenizerIndex::of(const Tokenizer& tokenizer) {
  const detail::TokenizerImpl& impl = detail::TokenizerImpl::of(tokenizer);
  const std::lock_guard lock(impl.constraint_mutex);
  if (!impl.constraint_index) {
    std::vector<std::string> tokens(tokenizer.size());
    for (Token id = 0; std::cmp_less(id, tokens.size()); ++id) {
      if (!impl.view.is_special(id)) tokens[id] = unwrap(tokenizer.token_bytes(id));
    }
    impl.constraint_index = std::make_shared<TokenizerIndex>(tokens);
  }
  return *impl.constraint_index;
}

std::unique_ptr<TokenMatcher> TokenMatcher::create(const Tokenizer& tokenizer,
                                                   const Constraint& constraint,
                                                   std::vector<Token> stop_tokens) {
  TokenizerIndex& index = TokenizerIndex::of(tokenizer);
  for (const Token token : stop_tokens) {
    if (token >= 0 && std::cmp_less(token, tokenizer.size())) continue;
    fail(ErrorCode::invalid_argument, "the stop token {} is not among the tokenizer's {} tokens",
         token, tokenizer.size());
  }
  const std::shared_ptr<const CompiledConstraint> compiled = index.cache.get(constraint);
  if (const auto* program = std::get_if<JsonProgram>(&compiled->form)) {
    return std::make_unique<MatcherFor<JsonMasker>>(tokenizer, compiled, std::move(stop_tokens),
                                                    *program);
  }
  if (const auto* dfa = std::get_if<Dfa>(&compiled->form)) {
    return std::make_unique<MatcherFor<TextMasker<DfaAutomaton>>>(tokenizer, compiled,
                                                                  std::move(stop_tokens), *dfa);
  }
  return std::make_unique<MatcherFor<TextMasker<EarleyAutomaton>>>(
      tokenizer, compiled, std::move(stop_tokens), std::get<Grammar>(compiled->form));
}

}  // namespace drywood::grammar
