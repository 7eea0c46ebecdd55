#include "sampling/logit_processors.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

#include "base/hash.hpp"

namespace drywood {
namespace {

void rule_out(std::span<float> logits, Token token) noexcept {
  const auto index = static_cast<std::size_t>(token);
  if (index < logits.size()) logits[index] = -std::numeric_limits<float>::infinity();
}

class SequenceBiases final : public LogitProcessor {
 public:
  explicit SequenceBiases(std::span<const SequenceBias> biases) noexcept : biases_(biases) {}

  void apply(std::span<float> logits, std::span<const Token> context) override {
    for (const SequenceBias& entry : biases_) {
      const auto lead = std::span(entry.tokens).first(entry.tokens.size() - 1);
      const auto last = static_cast<std::size_t>(entry.tokens.back());
      // Like transformers, this passes over a sequence that is longer than the context.
      if (entry.tokens.size() > context.size() || last >= logits.size()) continue;
      if (std::ranges::equal(lead, context.last(lead.size()))) logits[last] += entry.bias;
    }
  }

 private:
  std::span<const SequenceBias> biases_;
};

/// The penalty of CTRL (Keskar et al., 2019). A token pays once, however often it has occurred.
class RepetitionPenalty final : public LogitProcessor {
 public:
  explicit RepetitionPenalty(const ProcessorSettings& settings)
      : penalty_(*settings.sampling.repetition_penalty), seen_(settings.vocabulary) {
    first_uses_.reserve(std::min(settings.vocabulary, settings.max_size));
  }

  void apply(std::span<float> logits, std::span<const Token> /*context*/) override {
    constexpr float largest = std::numeric_limits<float>::max();
    for (const FirstUse& use : first_uses_) {
      if (use.token >= logits.size() || !std::isfinite(logits[use.token])) continue;
      float& logit = logits[use.token];
      logit = std::clamp(logit < 0 ? logit * penalty_ : logit / penalty_, -largest, largest);
    }
  }

  void advance(std::span<const Token> context, std::size_t first) override {
    for (std::size_t position = first; position < context.size(); ++position) {
      const auto token = static_cast<std::uint32_t>(context[position]);
      if (token >= seen_.size() || seen_[token]) continue;
      seen_[token] = true;
      first_uses_.push_back({token, static_cast<std::uint32_t>(position)});
    }
  }

  void roll_back(std::size_t size) noexcept override {
    for (; !first_uses_.empty() && first_uses_.back().position >= size; first_uses_.pop_back()) {
      seen_[first_uses_.back().token] = false;
    }
  }

 private:
  struct FirstUse {
    std::uint32_t token;
    std::uint32_t position;
  };

  float penalty_;
  std::vector<bool> seen_;
  std::vector<FirstUse> first_uses_;  // In order of position.
};

/// Rules out each token that would complete an n-gram of the context a second time. The n-grams are
/// on hash chains, by all but their last token, so a step visits only those that may match.
class NoRepeatNgram final : public LogitProcessor {
 public:
  NoRepeatNgram(std::size_t n, std::size_t max_size)
      : lead_(n - 1), newest_(std::bit_ceil(std::min<std::size_t>(max_size, 65536)), none) {
    ngrams_.reserve(max_size);
  }

  void apply(std::span<float> logits, std::span<const Token> context) override {
    if (context.size() <= lead_) return;
    const auto lead = context.last(lead_);
    for (auto start = newest_[bucket_of(lead)]; start != none; start = ngrams_[start].older) {
      if (std::ranges::equal(lead, context.subspan(start, lead_))) {
        rule_out(logits, context[start + lead_]);
      }
    }
  }

  void advance(std::span<const Token> context, std::size_t /*first*/) override {
    for (std::size_t start = ngrams_.size(); start + lead_ < context.size(); ++start) {
      const std::uint32_t bucket = bucket_of(context.subspan(start, lead_));
      ngrams_.push_back({bucket, newest_[bucket]});
      newest_[bucket] = static_cast<std::uint32_t>(start);
    }
  }

  void roll_back(std::size_t size) noexcept override {
    for (; !ngrams_.empty() && ngrams_.size() + lead_ > size; ngrams_.pop_back()) {
      newest_[ngrams_.back().bucket] = ngrams_.back().older;
    }
  }

 private:
  static constexpr std::uint32_t none = UINT32_MAX;

  struct Ngram {
    std::uint32_t bucket;
    std::uint32_t older;
  };

  std::uint32_t bucket_of(std::span<const Token> lead) const noexcept {
    return static_cast<std::uint32_t>(hash64(std::as_bytes(lead)) & (newest_.size() - 1));
  }

  std::size_t lead_;
  std::vector<std::uint32_t> newest_;  // For each bucket, where its latest n-gram starts.
  std::vector<Ngram> ngrams_;          // By the position at which they start.
};

/// Rules out tokens for as long as the context is shorter than `until`.
class SuppressTokens final : public LogitProcessor {
 public:
  SuppressTokens(std::span<const Token> tokens, std::size_t until) noexcept
      : tokens_(tokens), until_(until) {}

  void apply(std::span<float> logits, std::span<const Token> context) override {
    if (context.size() >= until_) return;
    for (const Token token : tokens_) rule_out(logits, token);
  }

 private:
  std::span<const Token> tokens_;
  std::size_t until_;
};

}  // namespace

ProcessorChain make_processors(const ProcessorSettings& settings) {
  ProcessorChain chain;
  const TokenRules* rules = settings.rules;
  if (rules != nullptr && !rules->sequence_bias.empty()) {
    chain.push_back(std::make_unique<SequenceBiases>(rules->sequence_bias));
  }
  if (*settings.sampling.repetition_penalty != 1) {
    chain.push_back(std::make_unique<RepetitionPenalty>(settings));
  }
  if (rules == nullptr) return chain;
  if (rules->no_repeat_ngram_size != 0) {
    chain.push_back(
        std::make_unique<NoRepeatNgram>(rules->no_repeat_ngram_size, settings.max_size));
  }
  const auto suppress = [&](std::span<const Token> tokens, std::size_t until) {
    if (tokens.empty() || until <= settings.prompt_size) return;
    chain.push_back(std::make_unique<SuppressTokens>(tokens, until));
  };
  suppress(settings.stop_tokens,
           std::max(rules->min_length, settings.prompt_size + rules->min_new_tokens));
  suppress(rules->suppress_tokens, SIZE_MAX);
  suppress(rules->begin_suppress_tokens, settings.prompt_size + 1);
  return chain;
}

}  // namespace drywood
