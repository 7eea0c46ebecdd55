#include "sampling/penalties.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <utility>

#include "base/hash.hpp"

namespace drywood {
namespace {

/// Keeps a finite logit finite, so that a penalty never rules a token out.
float finite_logit(double value) noexcept {
  constexpr double largest = std::numeric_limits<float>::max();
  return static_cast<float>(std::clamp(value, -largest, largest));
}

/// The distinct tokens of a context from some position on, and how often each has occurred.
class TokenCounts {
 public:
  TokenCounts(std::size_t vocabulary, std::size_t start, std::size_t max_size)
      : start_(start), counts_(vocabulary) {
    tokens_.reserve(max_size - std::min(start, max_size));
    distinct_.reserve(std::min(vocabulary, tokens_.capacity()));
  }

  std::span<const std::uint32_t> distinct() const noexcept { return distinct_; }
  std::uint32_t count(std::uint32_t token) const noexcept { return counts_[token]; }

  void advance(std::span<const Token> context) {
    for (std::size_t position = start_ + tokens_.size(); position < context.size(); ++position) {
      const auto token = static_cast<std::uint32_t>(context[position]);
      tokens_.push_back(token);
      if (token < counts_.size() && counts_[token]++ == 0) distinct_.push_back(token);
    }
  }

  // Tokens leave in the reverse of their order, so one whose count falls to 0 is the newest.
  void roll_back(std::size_t size) noexcept {
    for (; !tokens_.empty() && start_ + tokens_.size() > size; tokens_.pop_back()) {
      const std::uint32_t token = tokens_.back();
      if (token < counts_.size() && --counts_[token] == 0) distinct_.pop_back();
    }
  }

 private:
  std::size_t start_;
  std::vector<std::uint32_t> counts_;
  std::vector<std::uint32_t> tokens_;
  std::vector<std::uint32_t> distinct_;  // In the order of their first occurrence.
};

/// Replaces the logit of each token that has occurred with `penalize(logit, count)`.
template <class Penalize>
class CountPenalty final : public LogitProcessor {
 public:
  CountPenalty(TokenCounts counts, Penalize penalize)
      : counts_(std::move(counts)), penalize_(penalize) {}

  void apply(std::span<float> logits, std::span<const Token> /*context*/) override {
    for (const std::uint32_t token : counts_.distinct()) {
      if (token >= logits.size() || !std::isfinite(logits[token])) continue;
      logits[token] = finite_logit(penalize_(logits[token], counts_.count(token)));
    }
  }
  void advance(std::span<const Token> context, std::size_t /*first*/) override {
    counts_.advance(context);
  }
  void roll_back(std::size_t size) noexcept override { counts_.roll_back(size); }

 private:
  TokenCounts counts_;
  Penalize penalize_;
};

/// Finds where the last `lead` tokens of a context have occurred before. The occurrences are on
/// hash chains, as in zlib, so a search visits only those that may match.
class NgramIndex {
 public:
  NgramIndex(std::size_t lead, std::size_t max_size)
      : lead_(lead), newest_(std::bit_ceil(std::min<std::size_t>(max_size, 65536)), none) {
    entries_.reserve(max_size);
  }

  /// Calls `visit(position of the token that followed)` for each occurrence, the newest first.
  template <class Visit>
  void for_each_sequel(std::span<const Token> context, const Visit& visit) const {
    if (context.size() <= lead_) return;
    const auto lead = context.last(lead_);
    for (auto start = newest_[bucket_of(lead)]; start != none; start = entries_[start].older) {
      if (std::ranges::equal(lead, context.subspan(start, lead_))) visit(start + lead_);
    }
  }

  void advance(std::span<const Token> context) {
    for (std::size_t start = entries_.size(); start + lead_ < context.size(); ++start) {
      const std::uint32_t bucket = bucket_of(context.subspan(start, lead_));
      entries_.push_back({bucket, newest_[bucket]});
      newest_[bucket] = static_cast<std::uint32_t>(start);
    }
  }

  void roll_back(std::size_t size) noexcept {
    for (; !entries_.empty() && entries_.size() + lead_ > size; entries_.pop_back()) {
      newest_[entries_.back().bucket] = entries_.back().older;
    }
  }

 private:
  static constexpr std::uint32_t none = UINT32_MAX;

  struct Entry {
    std::uint32_t bucket;
    std::uint32_t older;
  };

  std::uint32_t bucket_of(std::span<const Token> lead) const noexcept {
    return static_cast<std::uint32_t>(hash64(std::as_bytes(lead)) & (newest_.size() - 1));
  }

  std::size_t lead_;
  std::vector<std::uint32_t> newest_;  // For each bucket, where its latest occurrence starts.
  std::vector<Entry> entries_;         // By the position at which they start.
};

class NgramProcessor : public LogitProcessor {
 public:
  NgramProcessor(std::size_t lead, std::size_t max_size) : index_(lead, max_size) {}

  void advance(std::span<const Token> context, std::size_t /*first*/) override {
    index_.advance(context);
  }
  void roll_back(std::size_t size) noexcept override { index_.roll_back(size); }

 protected:
  const NgramIndex& index() const noexcept { return index_; }

 private:
  NgramIndex index_;
};

/// Rules out each token that would complete an n-gram of the context a second time.
class NoRepeatNgram final : public NgramProcessor {
 public:
  using NgramProcessor::NgramProcessor;

  void apply(std::span<float> logits, std::span<const Token> context) override {
    index().for_each_sequel(context, [&](std::size_t next) { rule_out(logits, context[next]); });
  }
};

/// The DRY penalty, with the meaning that it has in llama.cpp.
class DryPenalty final : public NgramProcessor {
 public:
  explicit DryPenalty(const ProcessorSettings& settings)
      : NgramProcessor(*settings.sampling.dry_allowed_length, settings.max_size),
        multiplier_(*settings.sampling.dry_multiplier),
        base_(*settings.sampling.dry_base),
        allowed_(*settings.sampling.dry_allowed_length),
        breakers_(settings.request != nullptr ? settings.request->sequence_breakers : nullptr),
        repeats_(settings.vocabulary) {
    penalized_.reserve(std::min(settings.vocabulary, settings.max_size));
  }

  void apply(std::span<float> logits, std::span<const Token> context) override {
    // A repeat ends at the newest breaker, and is not followed further than makes any difference.
    std::size_t longest = 0;
    const std::size_t reach = std::min(context.size(), allowed_ + max_exponent);
    while (longest < reach && !breaks(context[context.size() - 1 - longest])) ++longest;
    if (longest < allowed_) return;

    index().for_each_sequel(context, [&](std::size_t next) {
      const auto token = static_cast<std::size_t>(context[next]);
      if (token >= logits.size() || breaks(context[next]) || repeats_[token] == longest) return;
      std::size_t length = allowed_;
      while (length < std::min(longest, next) &&
             context[next - 1 - length] == context[context.size() - 1 - length]) {
        ++length;
      }
      if (repeats_[token] == 0) penalized_.push_back(token);
      repeats_[token] = std::max(repeats_[token], static_cast<std::uint8_t>(length));
    });
    for (const std::size_t token : penalized_) {
      // Repeated products give the same bits everywhere, which `pow` does not.
      double penalty = multiplier_;
      for (std::size_t n = std::exchange(repeats_[token], 0); n > allowed_; --n) penalty *= base_;
      if (std::isfinite(logits[token])) logits[token] = finite_logit(logits[token] - penalty);
    }
    penalized_.clear();
  }

 private:
  static constexpr std::size_t max_exponent = 160;  // 1.75 to this power is beyond any float.

  bool breaks(Token token) const noexcept {
    const auto index = static_cast<std::size_t>(token);
    return breakers_ && index < breakers_->size() && (*breakers_)[index];
  }

  double multiplier_;
  double base_;
  std::size_t allowed_;
  std::shared_ptr<const std::vector<bool>> breakers_;
  // Within `apply`: the longest repeat that each token would extend, and the tokens that have one.
  std::vector<std::uint8_t> repeats_;
  std::vector<std::size_t> penalized_;
};

}  // namespace

void add_penalties(const ProcessorSettings& settings, ProcessorChain& chain) {
  const SamplingOptions& sampling = settings.sampling;
  const auto add_counted = [&]<class Penalize>(std::size_t start, Penalize penalize) {
    chain.push_back(std::make_unique<CountPenalty<Penalize>>(
        TokenCounts(settings.vocabulary, start, settings.max_size), penalize));
  };
  // This is the penalty of CTRL (Keskar et al., 2019), which counts the prompt too.
  if (const float factor = sampling.repetition_penalty.value_or(1); factor != 1) {
    add_counted(0, [factor](float logit, std::uint32_t /*count*/) {
      return logit < 0 ? logit * factor : logit / factor;
    });
  }
  const double each = sampling.frequency_penalty.value_or(0);
  const double once = sampling.presence_penalty.value_or(0);
  if (each != 0 || once != 0) {
    add_counted(settings.prompt_size,
                [=](float logit, std::uint32_t count) { return logit - count * each - once; });
  }
  if (sampling.dry_multiplier.value_or(0) != 0) {
    chain.push_back(std::make_unique<DryPenalty>(settings));
  }
  if (settings.rules != nullptr && settings.rules->no_repeat_ngram_size != 0) {
    chain.push_back(std::make_unique<NoRepeatNgram>(settings.rules->no_repeat_ngram_size - 1,
                                                    settings.max_size));
  }
}

}  // namespace drywood
