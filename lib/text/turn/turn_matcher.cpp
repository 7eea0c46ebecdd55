#include "turn/turn_matcher.hpp"

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

namespace drywood::turn {
namespace {

using grammar::Mask;
using grammar::TokenMatcher;

class TurnMatcher final : public TokenMatcher, private TurnScanner::Sink {
 public:
  TurnMatcher(std::shared_ptr<const TurnScanner> scanner, std::unique_ptr<TokenMatcher> answer,
              std::unique_ptr<TokenMatcher> calls, std::vector<Token> stop_tokens)
      : scanner_(std::move(scanner)),
        choice_(scanner_->rules().choice),
        answer_(std::move(answer)),
        calls_(std::move(calls)),
        stop_tokens_(std::move(stop_tokens)),
        vocabulary_((answer_ ? answer_ : calls_)->vocabulary()) {
    push_step(scanner_->start());
  }

  const grammar::Vocabulary& vocabulary() const noexcept override { return vocabulary_; }

  void fill_mask(Mask mask) override {
    const State state = steps_.back().state;
    if (steps_.back().stopped) return std::fill(mask.begin(), mask.end(), 0);
    if (TokenMatcher* const inner = current()) {
      inner->fill_mask(mask);
    } else if (is_free(state.section) && state.matched == 0) {
      std::fill(mask.begin(), mask.end(), UINT64_MAX);
      if (!risky_tokens_) risky_tokens_ = vocabulary_.tokens_holding(scanner_->final_bytes());
      judge(mask, *risky_tokens_);
    } else {
      fill_near_marker(mask, state);
    }
    judge(mask, scanner_->markup_tokens());
    judge(mask, stop_tokens_);
  }

  bool allows(Token token) override {
    if (steps_.back().stopped) return false;
    if (is_stop(token)) return may_stop_with(token);
    if (TokenMatcher* const inner = inner_for(token)) return inner->allows(token);
    const Trial trial(*this);
    State state = steps_.back().state;
    return read(state, token);
  }

  bool advance(Token token) override {
    if (steps_.back().stopped) return false;
    if (is_stop(token)) {
      if (!may_stop_with(token)) return false;
      steps_.push_back(steps_.back());
      return steps_.back().stopped = steps_.back().complete = true;
    }
    const Trial trial(*this);
    State state = steps_.back().state;
    TokenMatcher* const inner = inner_for(token);
    return (inner != nullptr ? inner->advance(token) : read(state, token)) && push_step(state);
  }

  bool advance_bytes(std::string_view bytes) override {
    const Trial trial(*this);
    State state = steps_.back().state;
    return !steps_.back().stopped && read_bytes(state, bytes) && push_step(state);
  }

  std::size_t position() const noexcept override { return steps_.size() - 1; }

  void roll_back_to(std::size_t position) noexcept override {
    if (position < steps_.size()) steps_.resize(position + 1);
    restore();
  }

  bool is_complete() const noexcept override { return steps_.back().complete; }

  bool is_in_calls() const noexcept override {
    return steps_.back().state.section == Section::calls;
  }

  bool is_finished() override {
    return steps_.back().stopped || (current() != nullptr && current()->is_finished());
  }

  std::vector<Token> forced_tokens(std::size_t limit) override {
    return current() != nullptr ? current()->forced_tokens(limit) : std::vector<Token>();
  }

  std::vector<Token> likely_tokens(std::size_t limit) override {
    return current() != nullptr ? current()->likely_tokens(limit) : std::vector<Token>();
  }

 private:
  using State = TurnScanner::State;

  struct Step {
    State state;
    std::size_t answer_position;
    std::size_t calls_position;
    bool complete;
    bool stopped = false;
  };

  /// When it ends, the inner matchers are back at the last step, even after an exception.
  struct Trial {
    explicit Trial(TurnMatcher& own) noexcept : matcher(own) {}
    Trial(const Trial&) = delete;
    Trial& operator=(const Trial&) = delete;
    ~Trial() { matcher.restore(); }
    TurnMatcher& matcher;
  };

  void restore() noexcept {
    if (answer_) answer_->roll_back_to(steps_.back().answer_position);
    if (calls_) calls_->roll_back_to(steps_.back().calls_position);
  }

  /// The matcher that sees all the rest of the turn, if it has come to that.
  TokenMatcher* current() const noexcept {
    const Section section = steps_.back().state.section;
    return section == Section::calls  ? calls_.get()
           : section == Section::text ? answer_.get()
                                      : nullptr;
  }

  /// Markup is never part of the answer, so that is not asked about it.
  TokenMatcher* inner_for(Token token) const noexcept {
    return steps_.back().state.section == Section::text && scanner_->is_markup(token) ? nullptr
                                                                                      : current();
  }

  // A host may have made the end of a call a stop token.
  bool may_stop_with(Token token) {
    const Trial trial(*this);
    return is_complete() || (is_in_calls() && calls_->advance(token) && calls_->is_complete());
  }

  bool is_stop(Token token) const noexcept { return std::ranges::count(stop_tokens_, token) != 0; }

  bool is_free(Section section) const noexcept {
    return section == Section::reasoning ||
           (section != Section::calls && !answer_ && choice_ != ToolChoice::required);
  }

  bool put(Section section, Symbol symbol) override {
    if (section == Section::reasoning) return true;
    const char byte = static_cast<char>(symbol);
    if (section == Section::calls) {
      return choice_ != ToolChoice::none && (is_byte(symbol) ? calls_->advance_bytes({&byte, 1})
                                                             : calls_->advance(token_of(symbol)));
    }
    return choice_ != ToolChoice::required && is_byte(symbol) &&
           (!answer_ || answer_->advance_bytes({&byte, 1}));
  }

  bool read(State& state, Token token) {
    const std::string_view bytes = vocabulary_.bytes(token);
    if (bytes.empty() && !scanner_->is_markup(token)) return is_free(state.section);
    return scanner_->read(state, token, bytes, *this);
  }

  bool read_bytes(State& state, std::string_view bytes) {
    return std::all_of(bytes.begin(), bytes.end(),
                       [&](unsigned char byte) { return scanner_->step(state, byte, *this); });
  }

  bool push_step(State state) {
    Step step{state, answer_ ? answer_->position() : 0, calls_ ? calls_->position() : 0, false};
    if (state.section == Section::calls) {
      step.complete = calls_->is_complete();
    } else if (choice_ != ToolChoice::required) {
      step.complete = !answer_ || (state.section != Section::reasoning &&
                                   scanner_->flush(state, *this) && answer_->is_complete());
    }
    steps_.push_back(step);
    restore();
    return true;
  }

  void judge(Mask mask, std::span<const Token> tokens) {
    for (const Token token : tokens) {
      if (std::cmp_less(token / 64, mask.size())) grammar::set_allowed(mask, token, allows(token));
    }
  }

  // This serves for a few tokens of a turn. A token is judged by its first byte if that is refused,
  // or begins the answer, whose own mask then holds. The others are tried one by one.
  void fill_near_marker(Mask mask, const State& state) {
    const bool by_answer = answer_ && state.section != Section::reasoning && !state.holds();
    if (by_answer) {
      answer_->fill_mask(mask);
    } else {
      std::fill(mask.begin(), mask.end(), is_free(state.section) ? UINT64_MAX : 0);
    }
    enum class Verdict : std::uint8_t { refuse, keep, test };
    std::array<Verdict, 256> verdicts{};
    for (Symbol byte = 0; byte < verdicts.size(); ++byte) {
      const Trial trial(*this);
      State next = state;
      if (!scanner_->step(next, byte, *this)) continue;
      verdicts[byte] = by_answer && next.section == Section::text ? Verdict::keep : Verdict::test;
    }
    for (Token token = 0; std::cmp_less(token, vocabulary_.size()); ++token) {
      const std::string_view bytes = vocabulary_.bytes(token);
      if (bytes.empty()) continue;
      const Verdict verdict = verdicts[static_cast<unsigned char>(bytes[0])];
      if (verdict == Verdict::keep) continue;
      grammar::set_allowed(mask, token, verdict == Verdict::test && allows(token));
    }
  }

  std::shared_ptr<const TurnScanner> scanner_;
  ToolChoice choice_;
  std::unique_ptr<TokenMatcher> answer_;
  std::unique_ptr<TokenMatcher> calls_;
  std::vector<Token> stop_tokens_;
  const grammar::Vocabulary& vocabulary_;
  std::vector<Step> steps_;
  std::optional<std::vector<Token>> risky_tokens_;  // Those that could complete a marker.
};

}  // namespace

std::unique_ptr<TokenMatcher> make_turn_matcher(std::shared_ptr<const TurnScanner> scanner,
                                                std::unique_ptr<TokenMatcher> answer,
                                                std::unique_ptr<TokenMatcher> calls,
                                                std::vector<Token> stop_tokens) {
  return std::make_unique<TurnMatcher>(std::move(scanner), std::move(answer), std::move(calls),
                                       std::move(stop_tokens));
}

}  // namespace drywood::turn
