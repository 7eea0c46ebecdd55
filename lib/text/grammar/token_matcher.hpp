// Follows one reply through a constraint, token by token. The engine uses this, and so does the
// public `Matcher`. It keeps the parser's cursor after each token, so a rollback only drops some.
//
// Calls throw `limit_exceeded` past the limits on a step's work and on a text's states. A call that
// throws, for any reason, leaves the matcher as it was.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "drywood/constraint.hpp"
#include "grammar/compiler.hpp"
#include "grammar/vocabulary.hpp"

namespace drywood::grammar {

/// What all the matchers for one tokenizer share. The tokenizer owns it.
struct TokenizerIndex {
  /// The first call builds it, and others wait for that. Safe on any thread.
  static TokenizerIndex& of(const Tokenizer& tokenizer);

  Vocabulary vocabulary;
  ConstraintCache cache{};

  explicit TokenizerIndex(const std::vector<std::string>& tokens) : vocabulary(tokens) {}
};

/// For one thread at a time.
class TokenMatcher {
 public:
  /// Compiles the constraint unless the tokenizer has it cached, so call it off the compute thread.
  /// The stop tokens are allowed when the text is complete, and never as text. Nothing follows one.
  static std::unique_ptr<TokenMatcher> create(const Tokenizer& tokenizer,
                                              const Constraint& constraint,
                                              std::vector<Token> stop_tokens = {});

  TokenMatcher() = default;
  TokenMatcher(const TokenMatcher&) = delete;
  TokenMatcher& operator=(const TokenMatcher&) = delete;
  virtual ~TokenMatcher() = default;

  virtual const Vocabulary& vocabulary() const noexcept = 0;
  std::size_t mask_words() const noexcept { return vocabulary().mask_words(); }
  /// Overwrites `mask`, which has `mask_words()` words or more.
  virtual void fill_mask(Mask mask) = 0;
  /// The same as the token's bit in the mask. Any id may be asked about.
  virtual bool allows(Token token) = 0;
  /// False, with nothing changed, if the token is not allowed.
  virtual bool advance(Token token) = 0;
  /// The same for text that is no token of its own, such as a reply's prefix, or the rest of the
  /// token that ended a marker. It counts as one step.
  virtual bool advance_bytes(std::string_view bytes) = 0;

  /// How many steps have been taken.
  virtual std::size_t position() const noexcept = 0;
  /// Returns to an earlier `position()`.
  virtual void roll_back_to(std::size_t position) noexcept = 0;

  /// Whether the text so far satisfies the constraint. More may still be allowed.
  virtual bool is_complete() const noexcept = 0;
  /// Whether it is complete and no more text is allowed.
  virtual bool is_finished() = 0;
  /// Whether the text has come to tool calls, after which only more calls could follow.
  virtual bool is_in_calls() const noexcept { return false; }

  /// Up to `limit` tokens of the text with which every valid continuation begins, split as the
  /// tokenizer would after the text so far. Each is allowed in its turn. Last ones that a longer
  /// token could replace are left out.
  virtual std::vector<Token> forced_tokens(std::size_t limit) = 0;
  /// Those, and for JSON also the next key in the schema's order, in the layout of the text so far.
  virtual std::vector<Token> likely_tokens(std::size_t limit) = 0;
};

}  // namespace drywood::grammar
