#include "tools/call_matcher.hpp"

#include <algorithm>
#include <utility>

#include "grammar/draft_tokens.hpp"
#include "grammar/json_masker.hpp"

namespace drywood::tools {
namespace {

using grammar::Mask;

class CallMatcher final : public grammar::TokenMatcher {
 public:
  explicit CallMatcher(std::shared_ptr<const CallGrammar> calls)
      : scanner_(*calls->scanner), vocabulary_(calls->vocabulary), parser_(std::move(calls)) {}

  const grammar::Vocabulary& vocabulary() const noexcept override { return vocabulary_; }

  void fill_mask(Mask mask) override {
    const Cursor cursor = begin_call();
    const auto walk = [&](const grammar::TokenTrie& trie) {
      walker_.walk(trie, 0, cursor, [mask](Token token) { grammar::allow(mask, token); });
    };
    std::fill(mask.begin(), mask.end(), 0);
    if (fill_plain_text(cursor, mask)) {
      walk(vocabulary_.unsliced());
      if (const char special = cursor.parser->special_byte(); special != '\0') {
        if (special_tokens_.empty()) special_tokens_ = vocabulary_.tokens_holding({&special, 1});
        judge(mask, special_tokens_);
      }
    } else {
      walk(vocabulary_.all());
    }
    judge(mask, scanner_.markup_tokens());
  }

  bool allows(Token token) override {
    Cursor cursor = begin_call();
    return read_token(cursor, token);
  }

  bool advance(Token token) override {
    Cursor cursor = begin_call();
    if (!read_token(cursor, token)) return false;
    steps_.push_back({cursor, scanner_.is_markup(token) ? "" : vocabulary_.bytes(token)});
    return true;
  }

  bool advance_bytes(std::string_view bytes) override {
    Cursor cursor = begin_call();
    if (!read(cursor, bytes)) return false;
    steps_.push_back({cursor, {}});
    return true;
  }

  std::size_t position() const noexcept override { return steps_.size() - 1; }

  void roll_back_to(std::size_t position) noexcept override {
    if (position < steps_.size()) steps_.resize(position + 1);
  }

  bool is_complete() const noexcept override { return parser_.is_complete(steps_.back().cursor); }
  bool is_finished() override { return parser_.is_finished(steps_.back().cursor); }

  std::vector<Token> forced_tokens(std::size_t limit) override { return draft(limit, true); }
  std::vector<Token> likely_tokens(std::size_t limit) override { return draft(limit, false); }

 private:
  using Cursor = CallParser::Cursor;

  struct Step {
    Cursor cursor{};
    std::string_view text{};  ///< Of its token, which a draft's tokens must follow.
  };

  const Cursor& begin_call() noexcept {
    parser_.budget().refill();
    return steps_.back().cursor;
  }

  bool read(Cursor& cursor, std::string_view bytes) {
    return std::all_of(bytes.begin(), bytes.end(),
                       [&](unsigned char byte) { return parser_.step(cursor, byte); });
  }

  bool read_token(Cursor& cursor, Token token) {
    if (scanner_.is_markup(token)) return parser_.step(cursor, turn::symbol_of(token));
    return !vocabulary_.bytes(token).empty() && read(cursor, vocabulary_.bytes(token));
  }

  void judge(Mask mask, std::span<const Token> tokens) {
    for (const Token token : tokens) grammar::set_allowed(mask, token, allows(token));
  }

  // Inside a string, nearly all tokens are plain text, which the JSON's own mask judges far faster
  // than a walk could. This sets their bits, or else returns false and sets none.
  bool fill_plain_text(const Cursor& cursor, Mask mask) {
    if (cursor.stage != CallParser::Stage::arguments ||
        !ArgumentParser::takes_plain_text(cursor.arguments)) {
      return false;
    }
    grammar::JsonMasker(cursor.parser->json(), vocabulary_, parser_.budget())
        .fill(cursor.arguments.json, mask);
    const std::vector<std::uint64_t>& plain = vocabulary_.slices().front().tokens.bits;
    for (std::size_t i = 0; i < mask.size(); ++i) mask[i] &= i < plain.size() ? plain[i] : 0;
    // A token that the string refuses might still be part of a value of another type.
    if (!cursor.arguments.undecided || std::equal(plain.begin(), plain.end(), mask.begin())) {
      return true;
    }
    std::fill(mask.begin(), mask.end(), 0);
    return false;
  }

  std::vector<Token> draft(std::size_t limit, bool only_forced) {
    limit = std::min(limit, grammar::max_draft_tokens);
    std::vector<Token> tokens;
    std::string_view before = steps_.back().text;
    std::string text;
    const auto add_text = [&] {
      if (text.empty()) return;
      for (const Token token : tokens_after(scanner_.tokenizer(), vocabulary_, before, text)) {
        tokens.push_back(token);
      }
      text.clear();
    };
    Cursor cursor = begin_call();
    for (std::size_t count = 0; count < limit * grammar::draft_bytes_per_token &&
                                parser_.budget().spent() < grammar::max_guess_work;
         ++count) {
      const auto guess = parser_.guess(cursor);
      if (!guess || (only_forced && !guess->forced) || !parser_.step(cursor, guess->symbol)) break;
      if (turn::is_byte(guess->symbol)) {
        text += static_cast<char>(guess->symbol);
        continue;
      }
      add_text();
      tokens.push_back(turn::token_of(guess->symbol));
      before = {};
    }
    const std::size_t certain = tokens.size();
    add_text();
    // A longer token could take the place of the last one.
    if (only_forced && tokens.size() > certain) tokens.pop_back();

    cursor = begin_call();
    std::size_t kept = 0;
    while (kept < std::min(limit, tokens.size()) && read_token(cursor, tokens[kept])) ++kept;
    tokens.resize(kept);
    return tokens;
  }

  const turn::TurnScanner& scanner_;
  const grammar::Vocabulary& vocabulary_;
  CallParser parser_;
  grammar::TrieWalker<CallParser> walker_{parser_};
  std::vector<Step> steps_{1};
  std::vector<Token> special_tokens_;  // Those that hold the arguments' special byte.
};

}  // namespace

std::unique_ptr<grammar::TokenMatcher> make_call_matcher(std::shared_ptr<const CallGrammar> calls) {
  return std::make_unique<CallMatcher>(std::move(calls));
}

}  // namespace drywood::tools
