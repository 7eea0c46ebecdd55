#include "quantize/own_replies.hpp"

#include <algorithm>
#include <numeric>
#include <optional>
#include <set>

#include "base/access.hpp"
#include "base/exact_math.hpp"
#include "drywood/sampler.hpp"
#include "quantize/calibration_text.hpp"

namespace drywood {
namespace {

constexpr std::size_t reply_tokens = 128;
constexpr float reply_temperature = 0.8F;
constexpr std::size_t most_replies = 32;  // At a time.
constexpr std::size_t reply_page_budget = std::size_t{512} << 20;
constexpr float gap_steps = 512;  // In a unit of the logits.

/// The tokens of the built-in text, and the first ids, which most tokenizers give to common ones.
std::vector<Token> common_tokens(const ModelImpl& model) {
  std::set<Token> tokens;
  for (std::size_t id = 0; id < std::min<std::size_t>(2048, model.config.vocabulary); ++id) {
    tokens.insert(static_cast<Token>(id));
  }
  for (const auto& sequence : builtin_calibration_text(model, SIZE_MAX).fitting) {
    tokens.insert(sequence.begin(), sequence.end());
  }
  return {tokens.begin(), tokens.end()};
}

/// The start that all prompts share, such as a system prompt, without the last token of any.
std::span<const Token> shared_start(const Sequences& prompts) {
  std::span<const Token> start = prompts.front();
  for (const std::vector<Token>& prompt : prompts) {
    start = {start.begin(),
             std::mismatch(start.begin(), start.end(), prompt.begin(), prompt.end() - 1).first};
  }
  return start;
}

struct OpenReply {
  Sequence sequence;
  Sampler sampler;
  std::vector<Token> tokens;
  std::size_t written = 0;
  std::size_t last_row = 0;
};

}  // namespace

OwnReplies::OwnReplies(const Model& model, std::size_t rows,
                       const std::shared_ptr<Backend>& backend, const ProgressMeter& meter)
    : candidates_(common_tokens(*Access::impl(model))), shares_(candidates_.size()) {
  const ModelInfo& info = model.info();
  Sequences prompts = encode_builtin_requests(*Access::impl(model));
  std::erase_if(prompts, [&](const auto& p) { return p.size() + reply_tokens > info.context; });
  if (prompts.empty()) return;
  const std::size_t context =
      std::ranges::max(prompts, {}, &std::vector<Token>::size).size() + reply_tokens;
  const KvCacheInfo one = unwrap(KvCache::create(model, {.context = context})).info();
  const std::size_t reply_bytes = one.pages * one.page_bytes;
  const std::size_t batch =
      std::clamp<std::size_t>(reply_page_budget / reply_bytes, 1, most_replies);
  KvCache cache = unwrap(KvCache::create(model, {(batch + 1) * reply_bytes, context}));
  Runner runner = unwrap(Runner::create(model, {backend}));
  std::vector<float> logits(batch * info.vocabulary);
  Sequence start = unwrap(cache.sequence());
  std::vector<ForwardItem> items{{&start, shared_start(prompts), 0}};
  if (!items[0].tokens.empty()) unwrap(runner.forward(items, logits));

  std::vector<OpenReply> open;
  for (std::size_t number = 0; gaps_.size() < rows;) {
    meter.report("writing replies", gaps_.size(), rows);
    for (; open.size() < batch; ++number) {
      const SamplingOptions sampling{.temperature = reply_temperature, .seed = number};
      open.push_back({unwrap(start.fork()), unwrap(Sampler::create(info.vocabulary, sampling)),
                      prompts[number % prompts.size()]});
    }
    items.clear();
    for (OpenReply& reply : open) {
      items.push_back({&reply.sequence, std::span(reply.tokens).subspan(reply.sequence.size())});
    }
    unwrap(runner.forward(items, logits));
    for (std::size_t i = 0; i < open.size(); ++i) {
      OpenReply& reply = open[i];
      const auto row = std::span(logits).subspan(i * info.vocabulary, info.vocabulary);
      if (reply.written++ != 0)
        samples_.push_back({reply.tokens.back(), reply.last_row, gaps_.size()});
      reply.last_row = gaps_.size();
      keep(row);
      reply.tokens.push_back(unwrap(reply.sampler.sample(row, reply.tokens)));
    }
    std::erase_if(open, [&](const OpenReply& reply) {
      return reply.written == reply_tokens ||
             std::ranges::count(info.stop_tokens, reply.tokens.back()) != 0;
    });
  }
}

void OwnReplies::keep(std::span<const float> logits) {
  const auto logit = [&](Token token) { return logits[static_cast<std::size_t>(token)]; };
  const float highest = logit(std::ranges::max(candidates_, {}, logit));
  std::vector<std::uint16_t>& gaps = gaps_.emplace_back(candidates_.size());
  std::vector<double> weights(gaps.size());
  for (std::size_t i = 0; i < gaps.size(); ++i) {
    const float gap = std::min(127.0F, highest - logit(candidates_[i]));
    gaps[i] = static_cast<std::uint16_t>(gap * gap_steps);
    if (gap < 8) weights[i] = exact::exp(-gap);
  }
  const double total = std::accumulate(weights.begin(), weights.end(), 1e-9);
  for (std::size_t i = 0; i < gaps.size(); ++i) shares_[i] += weights[i] / total;
}

std::vector<float> OwnReplies::logits(std::size_t row, std::span<const std::size_t> indices) const {
  std::vector<float> values;
  values.reserve(indices.size());
  for (const std::size_t index : indices) {
    values.push_back(static_cast<float>(gaps_[row][index]) / -gap_steps);
  }
  return values;
}

}  // namespace drywood
