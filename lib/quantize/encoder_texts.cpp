#include "quantize/encoder_texts.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "quantize/builtin_text.hpp"

namespace drywood {
namespace {

const Tokenizer& tokenizer_of(const ModelImpl& model) {
  if (!model.tokenizer) fail(ErrorCode::internal, "{}: there is no tokenizer", model.name);
  return *model.tokenizer;
}

/// Tokens that spell something other than ASCII or, if there are none, the first.
std::vector<Token> foreign_tokens(const Tokenizer& tokenizer, std::size_t vocabulary) {
  std::vector<Token> tokens;
  for (Token id = 0; std::cmp_less(id, std::min(tokenizer.size(), vocabulary)); ++id) {
    const std::string bytes = unwrap(tokenizer.token_bytes(id));
    if (std::ranges::any_of(bytes, [](unsigned char c) { return c > 127; })) tokens.push_back(id);
  }
  if (tokens.empty()) tokens.push_back(0);
  return tokens;
}

}  // namespace

EncoderTexts::EncoderTexts(const ModelImpl& model, std::size_t tokens, bool held_out) {
  const Tokenizer& tokenizer = tokenizer_of(model);
  const std::vector<Token> foreign = foreign_tokens(tokenizer, model.config.vocabulary);
  const auto passages = held_out ? builtin_more_prose() : builtin_prose();
  std::uint64_t random = held_out ? 1 : 2;
  const auto below = [&](std::size_t count) {
    random = random * 6364136223846793005U + 1442695040888963407U;
    return static_cast<std::size_t>(random >> 33) % count;
  };
  for (std::size_t i = 0; rows_ < tokens; ++i) {
    const std::vector<Token> ids = unwrap(tokenizer.encode(passages[i % passages.size()]));
    const auto piece = [&](std::size_t longest) {
      const std::size_t length = std::min(ids.size(), 2 + below(longest - 1));
      return std::span(ids).subspan(below(ids.size() - length + 1), length);
    };
    for (const std::size_t longest : {6, 16, held_out ? 24 : 160}) {
      const std::span<const Token> query = piece(12);
      add(model, query, piece(longest));
    }
    // Neighbours in a vocabulary tend to be of one script.
    std::vector<Token> run(3 + below(held_out ? 12 : 40));
    const std::size_t start = below(foreign.size());
    for (Token& id : run) id = foreign[(start + below(64)) % foreign.size()];
    add(model, std::span(run).first(3), run);
  }
}

void EncoderTexts::add(const ModelImpl& model, std::span<const Token> query,
                       std::span<const Token> text) {
  const PoolingSpec& spec = require_pooling(model);
  const Tokenizer& tokenizer = tokenizer_of(model);
  const std::size_t frame = frame_size(tokenizer, spec.scores_pairs);
  const auto [first, second] =
      cut_longest_first(spec.scores_pairs ? query.size() : 0, text.size(),
                        spec.max_tokens - std::min(frame, spec.max_tokens));
  FramedTokens& framed = texts_.emplace_back();
  if (spec.scores_pairs) {
    append_framed(tokenizer, query.first(first), text.first(second), framed);
  } else {
    append_framed(tokenizer, text.first(second), framed);
  }
  if (framed.ids.empty() || framed.ids.size() > model.config.context ||
      std::cmp_greater_equal(std::ranges::max(framed.ids), model.config.vocabulary)) {
    fail(ErrorCode::corrupt, "{}: the tokenizer does not fit the model", model.name);
  }
  inputs_.push_back({framed.ids, framed.types});
  rows_ += framed.ids.size();
}

}  // namespace drywood
