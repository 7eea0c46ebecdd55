#include "router/escalator.hpp"

#include <algorithm>
#include <cmath>
#include <span>

namespace drywood::router {
namespace {

// A debt is paid off over about so many requests. It never grows past as many, so a long run of
// rejections is not followed by a long run in which nothing is escalated.
constexpr double repayment_requests = 32;

}  // namespace

std::optional<double> confidence_of(const Completion& answer) noexcept {
  // The tokens of a cycle are very likely ones, though the answer is of no use.
  if (answer.finish == Finish::repetition) return 0;
  if (answer.logprobs.empty()) return std::nullopt;
  double sum = 0;
  for (const float logprob : answer.logprobs) sum += logprob;
  if (std::isnan(sum)) return std::nullopt;
  return std::exp(std::min(sum, 0.0) / static_cast<double>(answer.logprobs.size()));
}

bool Escalator::judge(double confidence, bool rejected) noexcept {
  const auto others = std::span(recent_).first(std::min(seen_, recent_.size()));
  double below = 0.5;  // Half of itself, as of all that are equal.
  for (const double other : others) below += other < confidence ? 1 : other > confidence ? 0 : 0.5;
  const double rank = below / static_cast<double>(others.size() + 1);
  recent_[seen_++ % recent_.size()] = confidence;

  const bool escalate = rejected || rank < target_ + owed_ / repayment_requests;
  owed_ = std::clamp(owed_ + target_ - (escalate ? 1 : 0), -repayment_requests, repayment_requests);
  return escalate;
}

}  // namespace drywood::router
