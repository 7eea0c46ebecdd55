#include "router/escalator.hpp"

#include <algorithm>
#include <cmath>
#include <span>

namespace drywood::router {
namespace {

// A deviation from the target share is corrected over about this many requests. It is also capped
// at this many, so that a long run of rejections is not followed by a long run with no escalation.
constexpr double correction_requests = 32;

}  // namespace

std::optional<double> confidence_of(const Completion& answer) noexcept {
  // The tokens of a repetition loop have high probabilities, but the answer is useless.
  if (answer.finish == Finish::repetition) return 0;
  if (answer.logprobs.empty()) return std::nullopt;
  double sum = 0;
  for (const float logprob : answer.logprobs) sum += logprob;
  if (std::isnan(sum)) return std::nullopt;
  return std::exp(std::min(sum, 0.0) / static_cast<double>(answer.logprobs.size()));
}

bool Escalator::judge(double confidence, bool rejected) noexcept {
  const auto others = std::span(recent_).first(std::min(seen_, recent_.size()));
  double below = 0.5;  // Ties count as half, and so does the answer itself.
  for (const double other : others) below += other < confidence ? 1 : other > confidence ? 0 : 0.5;
  const double rank = below / static_cast<double>(others.size() + 1);
  recent_[seen_++ % recent_.size()] = confidence;

  const bool escalate = rejected || rank < target_ + deficit_ / correction_requests;
  deficit_ = std::clamp(deficit_ + target_ - (escalate ? 1 : 0), -correction_requests,
                        correction_requests);
  return escalate;
}

}  // namespace drywood::router
