// Restricts a reply to texts that a program can use. docs/constraints.md has the details.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "drywood/result.hpp"
#include "drywood/tokenizer.hpp"

namespace drywood {

namespace detail {
struct ConstraintImpl;
struct MatcherImpl;
}  // namespace detail

/// What a whole text must be. Immutable, cheap to make and to copy, and safe to share between
/// threads. It is checked where it is first used, before any token is generated.
class Constraint {
 public:
  /// Later releases may append kinds.
  enum class Kind { none, choice, regex, grammar, json, json_schema };

  /// No constraint.
  Constraint() = default;

  /// Exactly one of these texts.
  static Constraint choice(std::vector<std::string> texts) noexcept;
  /// A text that the regular expression, in JavaScript's dialect, matches from start to end.
  static Constraint regex(std::string pattern) noexcept;
  /// A text of the rule `root`, in llama.cpp's GBNF notation.
  static Constraint grammar(std::string gbnf) noexcept;
  /// Any one JSON value.
  static Constraint json() noexcept;
  /// A JSON value that is valid under a JSON Schema, of draft 4 to 2020-12. Each keyword is either
  /// enforced, or refused with its JSON pointer.
  static Constraint json_schema(std::string schema) noexcept;

  Kind kind() const noexcept { return kind_; }
  explicit operator bool() const noexcept { return kind_ != Kind::none; }
  /// The pattern, the grammar or the schema, as it was given. Empty for other kinds.
  std::string_view source() const noexcept;
  /// Empty for other kinds.
  std::span<const std::string> choices() const noexcept;

  /// Compares kinds and texts, not meanings.
  bool operator==(const Constraint& other) const noexcept;

 private:
  friend detail::Access;
  Constraint(Kind kind, std::string source, std::vector<std::string> choices) noexcept;
  Kind kind_ = Kind::none;
  std::shared_ptr<const detail::ConstraintImpl> impl_;
};

struct MatcherOptions {
  /// Allowed once the text is complete, and nowhere else. No other control token is ever allowed.
  std::vector<Token> stop_tokens{};
};

/// Says which tokens may come next, for a host with a loop of its own. A token is allowed only if
/// the text can still be completed after it. For one thread at a time.
class Matcher {
 public:
  /// Fails if the constraint is malformed, cannot be enforced, allows no text, or passes a limit.
  /// The tokenizer keeps an index of its tokens and the latest constraints, so the first call takes
  /// about a tenth of a second, and one that repeats a constraint compiles nothing.
  static Result<Matcher> create(const Tokenizer& tokenizer, const Constraint& constraint,
                                const MatcherOptions& options = {});

  Matcher(Matcher&&) noexcept;
  Matcher& operator=(Matcher&&) noexcept;
  ~Matcher();

  /// Sets bit `t % 64` of `mask[t / 64]` for each allowed token `t`, and clears all others. The
  /// mask needs a bit for each of the tokenizer's tokens, and may have more.
  Status fill_mask(std::span<std::uint64_t> mask);

  /// One bit of that mask, for far less work.
  Result<bool> allows(Token token);

  /// Adds a token to the text. Fails, and changes nothing, if it is not allowed.
  Status advance(Token token);

  /// Takes back the last `count` tokens.
  Status roll_back(std::size_t count);

  /// Whether the text so far satisfies the constraint. More text may still be allowed.
  bool is_complete() const noexcept;

 private:
  friend detail::Access;
  explicit Matcher(std::unique_ptr<detail::MatcherImpl> impl) noexcept;
  std::unique_ptr<detail::MatcherImpl> impl_;
};

}  // namespace drywood
