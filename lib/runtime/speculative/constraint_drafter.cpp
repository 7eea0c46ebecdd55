#include "speculative/constraint_drafter.hpp"

#include <algorithm>
#include <vector>

#include "base/error.hpp"
#include "grammar/token_matcher.hpp"
#include "scheduler/job.hpp"

namespace drywood::speculative {
namespace {

// These are only priors, which `Acceptance` corrects as a reply goes on. Even forced bytes may be
// split into other tokens than the tokenizer's.
constexpr double forced_confidence = 0.97;
constexpr double likely_confidence = 0.85;

}  // namespace

class ConstraintDrafter::Lookahead final : public JobState {
 public:
  explicit Lookahead(const scheduler::Job& job) : job_(job) {}

  std::optional<scheduler::DraftCost> cost() noexcept override {
    if (!job_.params.logits.constraint) return std::nullopt;
    return scheduler::DraftCost();
  }

  // The tokens ahead are found once in a step, and serve for as long as its draft follows them.
  scheduler::DraftToken next() {
    const auto since = std::span(job_.tokens).subspan(std::min(start_, job_.tokens.size()));
    if (job_.draft.size == 0 || start_ > job_.tokens.size() || since.size() >= ahead_.size() ||
        !std::equal(since.begin(), since.end(), ahead_.begin())) {
      look_ahead();
    }
    const std::size_t index = job_.tokens.size() - start_;
    if (index == ahead_.size()) return {};
    return {ahead_[index], index < forced_ ? forced_confidence : likely_confidence};
  }

 private:
  void look_ahead() {
    ahead_.clear();
    start_ = job_.tokens.size();
    job_.sampler->seek(job_.tokens);
    grammar::TokenMatcher& matcher = *job_.params.logits.constraint;
    ahead_ = matcher.likely_tokens(scheduler::max_draft + 1);
    if (ahead_.empty()) return;
    const std::vector<Token> forced = matcher.forced_tokens(ahead_.size());
    forced_ = static_cast<std::size_t>(std::ranges::mismatch(forced, ahead_).in1 - forced.begin());
  }

  const scheduler::Job& job_;
  std::size_t start_ = 0;  // How many tokens the job had when `ahead_` was found.
  std::vector<Token> ahead_;
  std::size_t forced_ = 0;  // How many of them the constraint leaves no choice about.
};

std::unique_ptr<scheduler::Drafter::JobState> ConstraintDrafter::make_state(
    const scheduler::Job& job) {
  return std::make_unique<Lookahead>(job);
}

Time ConstraintDrafter::propose(std::span<const DraftRequest> requests, Time /*limit*/) noexcept {
  for (const DraftRequest& request : requests) {
    // After a failure there is no draft. If it lasts, sampling reports it.
    const auto token = guard([&] { return static_cast<Lookahead&>(*request.state).next(); });
    if (token) *request.proposal = *token;
  }
  return 0;
}

}  // namespace drywood::speculative
