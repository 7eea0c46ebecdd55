#include "speculative/lookup_drafter.hpp"

#include <algorithm>
#include <cmath>

#include "scheduler/job.hpp"

namespace drywood::speculative {
namespace {

// A match scores 1 for each of the last tokens that agrees. It continues past a token that differs,
// as in edited text, but the tokens before that one count less.
constexpr std::size_t longest_match = 16;
constexpr double beyond_difference = 0.3;
constexpr double least_weight = 0.05;
// The search of a tenant's earlier replies stops after this many tokens.
constexpr std::size_t searched_tokens = 8192;

// A linear scan takes microseconds, far less than attention over the same tokens, and has no index
// to update when a draft is rejected.
class MatchSearch {
 public:
  explicit MatchSearch(std::span<const Token> tokens) noexcept
      : ending_(tokens.last(std::min(tokens.size(), longest_match))) {}

  void scan(std::span<const Token> text) noexcept {
    if (text.size() < 2 || ending_.size() < 2) return;
    const Token last = ending_.back();
    const Token before = ending_[ending_.size() - 2];
    for (std::size_t next = text.size() - 1; next > 0 && best_ < longest_match; --next) {
      if (text[next - 1] == last || (next > 1 && text[next - 2] == before)) [[unlikely]] {
        offer(score(text.first(next)), text[next]);
      }
    }
  }

  // The confidence is a logistic regression fitted on replies of SmolLM2-1.7B that the benchmark
  // does not use.
  scheduler::DraftToken proposal() const noexcept {
    if (best_ == 0) return {};
    const double odds = 0.5 * std::pow(best_, 1.35) * std::exp(-1.6 * runner_up_ / best_);
    return {next_, odds / (1 + odds)};
  }

 private:
  double score(std::span<const Token> text) const noexcept {
    double sum = 0;
    double weight = 1;
    const std::size_t length = std::min(ending_.size(), text.size());
    for (std::size_t back = 1; back <= length && weight > least_weight; ++back) {
      if (text[text.size() - back] == ending_[ending_.size() - back]) {
        sum += weight;
      } else {
        weight *= beyond_difference;
      }
    }
    return sum;
  }

  void offer(double found, Token next) noexcept {
    if (next != next_) runner_up_ = std::max(runner_up_, std::min(found, best_));
    if (found <= best_) return;
    best_ = found;
    next_ = next;
  }

  std::span<const Token> ending_;
  double best_ = 0;
  double runner_up_ = 0;  // The best score of a match that predicts another token.
  Token next_ = 0;
};

}  // namespace

class LookupDrafter::State final : public JobState {
 public:
  State(LookupDrafter& drafter, const scheduler::Job& job) : drafter_(drafter), job_(job) {}
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() override { drafter_.remember(job_); }

  const scheduler::Job& job() const noexcept { return job_; }

 private:
  LookupDrafter& drafter_;
  const scheduler::Job& job_;
};

LookupDrafter::LookupDrafter(bool remember)
    : replies_(remember ? Buffer(kept_replies * sizeof(Reply)) : Buffer()) {}

std::unique_ptr<scheduler::Drafter::JobState> LookupDrafter::make_state(const scheduler::Job& job) {
  return std::make_unique<State>(*this, job);
}

void LookupDrafter::remember(const scheduler::Job& job) noexcept {
  if (replies_.size() == 0 || job.outputs.size() < 2) return;
  Reply& kept = reply(remembered_++);
  kept.tenant = job.root;
  kept.size = std::min(job.outputs.size(), kept_tokens);
  std::ranges::transform(std::span(job.outputs).last(kept.size), kept.tokens, &Output::token);
}

scheduler::DraftToken LookupDrafter::search(const scheduler::Job& job) const noexcept {
  MatchSearch matches(job.tokens);
  matches.scan(job.tokens);
  std::size_t searched = 0;
  for (std::size_t age = 1; age <= std::min(remembered_, kept_replies); ++age) {
    const Reply& earlier = reply(remembered_ - age);
    if (earlier.tenant != job.root) continue;
    matches.scan({earlier.tokens, earlier.size});
    searched += earlier.size;
    if (searched >= searched_tokens) break;
  }
  return matches.proposal();
}

Time LookupDrafter::propose(std::span<const DraftRequest> requests, Time /*limit*/) noexcept {
  for (const DraftRequest& request : requests) {
    *request.proposal = search(static_cast<const State&>(*request.state).job());
  }
  return 0;
}

}  // namespace drywood::speculative
