#include "sampling/constraint_processor.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

#include "base/error.hpp"
#include "grammar/token_matcher.hpp"
#include "sampling/race.hpp"

namespace drywood {
namespace {

// A full mask costs about as much as testing this many tokens one by one.
constexpr std::size_t max_tested_tokens = 256;

class ConstraintProcessor final : public LogitProcessor {
 public:
  explicit ConstraintProcessor(const ProcessorSettings& settings)
      : matcher_(*settings.request->constraint),
        prompt_size_(settings.prompt_size),
        kept_(*settings.sampling.temperature == 0 ? 1 : *settings.sampling.top_k),
        mask_(std::max(matcher_.mask_words(), (settings.vocabulary + 63) / 64)) {}

  void apply(std::span<float> logits, std::span<const Token> /*context*/) override {
    if (kept_ == 1 ? leader_allowed(logits) : enough_allowed(logits)) return;
    matcher_.fill_mask(mask_);
    constexpr float ruled_out = -std::numeric_limits<float>::infinity();
    for (std::size_t first = 0; first < logits.size(); first += 64) {
      const auto part = logits.subspan(first, std::min<std::size_t>(64, logits.size() - first));
      std::uint64_t forbidden = ~mask_[first / 64];
      if (forbidden == UINT64_MAX) {
        std::ranges::fill(part, ruled_out);
        continue;
      }
      for (; forbidden != 0; forbidden &= forbidden - 1)
        rule_out(part, std::countr_zero(forbidden));
    }
  }

  void advance(std::span<const Token> context, std::size_t /*first*/) override {
    for (std::size_t i = prompt_size_ + matcher_.position(); i < context.size(); ++i) {
      if (matcher_.advance(context[i])) continue;
      fail(ErrorCode::internal, "the constraint does not allow the reply's token {}", context[i]);
    }
  }

  void roll_back(std::size_t size) noexcept override {
    matcher_.roll_back_to(size - std::min(size, prompt_size_));
  }

  bool allows(Token token) override { return matcher_.allows(token); }

  bool ends_with(Token token) override {
    const std::size_t position = matcher_.position();
    const bool finished = matcher_.advance(token) && matcher_.is_finished();
    matcher_.roll_back_to(position);
    return finished;
  }

 private:
  bool leader_allowed(std::span<float> logits) {
    const Candidate leader = find_leader(logits);
    if (!matcher_.allows(leader.token)) return false;
    // Top-k keeps ties, so the tokens that tie with the leader must be tested too.
    for (std::size_t i = static_cast<std::size_t>(leader.token) + 1; i < logits.size(); ++i) {
      if (logits[i] == leader.score) [[unlikely]]
        test(logits, static_cast<Token>(i));
    }
    return true;
  }

  // Tests the likeliest tokens, and returns whether top-k will find all that it keeps among them.
  bool enough_allowed(std::span<float> logits) {
    if (kept_ == 0 || kept_ > max_tested_tokens / 2) return false;
    const float floor = kth_highest(logits, 2 * kept_, highest_);
    std::size_t tested = 0;
    std::size_t allowed = 0;
    for (std::size_t i = 0; i < logits.size(); ++i) {
      if (logits[i] < floor) [[likely]]
        continue;
      if (++tested > max_tested_tokens) return false;
      allowed += test(logits, static_cast<Token>(i)) ? 1 : 0;
    }
    return allowed >= kept_;
  }

  bool test(std::span<float> logits, Token token) {
    const bool allowed = matcher_.allows(token);
    if (!allowed) rule_out(logits, token);
    return allowed;
  }

  grammar::TokenMatcher& matcher_;
  std::size_t prompt_size_;
  std::size_t kept_;  // How many of the likeliest tokens can be drawn; 0 for all.
  std::vector<std::uint64_t> mask_;
  std::array<float, 2 * max_tested_tokens> highest_{};
};

}  // namespace

std::unique_ptr<LogitProcessor> make_constraint_processor(const ProcessorSettings& settings) {
  return std::make_unique<ConstraintProcessor>(settings);
}

}  // namespace drywood
