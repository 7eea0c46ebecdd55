// The makers of a `Constraint`, and the public `Matcher`.
#include "drywood/constraint.hpp"

#include <utility>

#include "base/access.hpp"
#include "grammar/constraint_impl.hpp"

namespace drywood {

struct detail::MatcherImpl {
  static grammar::TokenMatcher& of(Matcher& matcher) {
    const auto& impl = Access::impl(matcher);
    if (!impl) fail(ErrorCode::invalid_argument, "this Matcher has been moved from");
    return *impl->matcher;
  }

  std::unique_ptr<grammar::TokenMatcher> matcher;
};

// Without memory, only the kind is kept, and compiling reports the failure.
Constraint::Constraint(Kind kind, std::string source, std::vector<std::string> choices) noexcept
    : kind_(kind) {
  static_cast<void>(guard([&] {
    impl_ = std::make_shared<const detail::ConstraintImpl>(
        detail::ConstraintImpl{std::move(source), std::move(choices),
                               &grammar::TokenMatcher::create, &grammar::satisfies});
  }));
}

Constraint Constraint::choice(std::vector<std::string> texts) noexcept {
  return {Kind::choice, {}, std::move(texts)};
}

Constraint Constraint::regex(std::string pattern) noexcept {
  return {Kind::regex, std::move(pattern), {}};
}

Constraint Constraint::grammar(std::string gbnf) noexcept {
  return {Kind::grammar, std::move(gbnf), {}};
}

Constraint Constraint::json() noexcept { return {Kind::json, {}, {}}; }

Constraint Constraint::json_schema(std::string schema) noexcept {
  return {Kind::json_schema, std::move(schema), {}};
}

Matcher::Matcher(std::unique_ptr<detail::MatcherImpl> impl) noexcept : impl_(std::move(impl)) {}
Matcher::Matcher(Matcher&&) noexcept = default;
Matcher& Matcher::operator=(Matcher&&) noexcept = default;
Matcher::~Matcher() = default;

Result<Matcher> Matcher::create(const Tokenizer& tokenizer, const Constraint& constraint,
                                const MatcherOptions& options) {
  return guard([&] {
    auto impl = std::make_unique<detail::MatcherImpl>();
    impl->matcher = grammar::TokenMatcher::create(tokenizer, constraint, options.stop_tokens);
    return Matcher(std::move(impl));
  });
}

Status Matcher::fill_mask(std::span<std::uint64_t> mask) {
  return guard([&] {
    grammar::TokenMatcher& matcher = detail::MatcherImpl::of(*this);
    if (mask.size() < matcher.mask_words()) {
      fail(ErrorCode::invalid_argument, "expected a mask of {} words or more, found {}",
           matcher.mask_words(), mask.size());
    }
    matcher.fill_mask(mask);
  });
}

Result<bool> Matcher::allows(Token token) {
  return guard([&] { return detail::MatcherImpl::of(*this).allows(token); });
}

Status Matcher::advance(Token token) {
  return guard([&] {
    if (detail::MatcherImpl::of(*this).advance(token)) return;
    fail(ErrorCode::invalid_argument, "the constraint does not allow token {} here", token);
  });
}

Status Matcher::roll_back(std::size_t count) {
  return guard([&] {
    grammar::TokenMatcher& matcher = detail::MatcherImpl::of(*this);
    if (count > matcher.position()) {
      fail(ErrorCode::invalid_argument, "cannot take back {} tokens of {}", count,
           matcher.position());
    }
    matcher.roll_back_to(matcher.position() - count);
  });
}

bool Matcher::is_complete() const noexcept { return impl_ && impl_->matcher->is_complete(); }

}  // namespace drywood
