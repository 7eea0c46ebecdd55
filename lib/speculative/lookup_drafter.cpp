#include "speculative/lookup_drafter.hpp"

#include <algorithm>
#include <array>

#include "scheduler/job.hpp"

namespace drywood::speculative {
namespace {

// By the length of a match, how often its next token was right in replies of SmolLM2-1.7B.
constexpr std::array match_confidence{0.0,  0.19, 0.45, 0.55, 0.72, 0.82, 0.85, 0.87, 0.88,
                                      0.89, 0.90, 0.91, 0.92, 0.93, 0.94, 0.95, 0.97};
constexpr std::size_t longest_match = match_confidence.size() - 1;
// What is left of that if another match of the same length goes on differently.
constexpr double contested_share = 0.4;
// Of a tenant's replies, no more are searched once they add up to this many tokens.
constexpr std::size_t searched_tokens = 8192;

// A plain scan takes microseconds, far less than attending to the same tokens, and needs no index
// that a wrong guess would have to be taken out of.
class MatchSearch {
 public:
  explicit MatchSearch(std::span<const Token> tokens) noexcept
      : ending_(tokens.last(std::min(tokens.size(), longest_match))) {}

  void scan(std::span<const Token> text) noexcept {
    if (text.empty()) return;
    for (auto at = text.rbegin(); length_ < longest_match;) {
      at = std::find(at + 1, text.rend(), ending_.back());
      if (at == text.rend()) return;
      const auto ends = std::mismatch(ending_.rbegin(), ending_.rend(), at, text.rend());
      const auto length = static_cast<std::size_t>(ends.second - at);
      if (length > length_) {
        length_ = length;
        next_ = at[-1];
        contested_ = false;
      } else if (length == length_ && at[-1] != next_) {
        contested_ = true;
      }
    }
  }

  scheduler::Guess guess() const noexcept {
    return {next_, match_confidence[length_] * (contested_ ? contested_share : 1)};
  }

 private:
  std::span<const Token> ending_;
  std::size_t length_ = 0;
  Token next_ = 0;
  bool contested_ = false;
};

}  // namespace

class LookupDrafter::Searcher final : public Follower {
 public:
  Searcher(LookupDrafter& drafter, const scheduler::Job& job) : drafter_(drafter), job_(job) {}
  Searcher(const Searcher&) = delete;
  Searcher& operator=(const Searcher&) = delete;
  ~Searcher() override { drafter_.remember(job_); }

  const scheduler::Job& job() const noexcept { return job_; }

 private:
  LookupDrafter& drafter_;
  const scheduler::Job& job_;
};

LookupDrafter::LookupDrafter(bool remember)
    : replies_(remember ? Buffer(kept_replies * sizeof(Reply)) : Buffer()) {}

std::unique_ptr<scheduler::Drafter::Follower> LookupDrafter::follow(const scheduler::Job& job) {
  return std::make_unique<Searcher>(*this, job);
}

void LookupDrafter::remember(const scheduler::Job& job) noexcept {
  if (replies_.size() == 0 || job.outputs.size() < 2) return;
  Reply& kept = reply(remembered_++);
  kept.tenant = job.root;
  kept.size = std::min(job.outputs.size(), kept_tokens);
  std::ranges::transform(std::span(job.outputs).last(kept.size), kept.tokens,
                         &scheduler::Output::token);
}

scheduler::Guess LookupDrafter::search(const scheduler::Job& job) const noexcept {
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
  return matches.guess();
}

scheduler::Time LookupDrafter::guess(std::span<const Question> questions,
                                     scheduler::Time /*limit*/) noexcept {
  for (const Question& question : questions) {
    *question.answer = search(static_cast<const Searcher&>(*question.follower).job());
  }
  return 0;
}

}  // namespace drywood::speculative
