#include "model/draft_head.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/checked.hpp"
#include "codec/tile_writer.hpp"

namespace drywood {
namespace {

void set_length(std::span<float> values, float length) noexcept {
  const float squares = std::inner_product(values.begin(), values.end(), values.begin(), 1e-20F);
  const float factor = length / std::sqrt(squares);
  for (float& value : values) value *= factor;
}

}  // namespace

void DraftHead::centre(std::span<float> logits) const noexcept {
  const float mean =
      std::accumulate(logits.begin(), logits.end(), 0.0F) / static_cast<float>(logits.size());
  for (std::size_t i = 0; i < logits.size(); ++i) logits[i] -= mean + mean_logits[i];
}

// The products let a token's effect depend on its context. The lengths weigh the parts in the fit.
void DraftHead::make_input(std::span<const float> logits, std::span<float> row) const noexcept {
  const std::size_t count = tokens.size();
  const std::span embedding = row.first(mean_embedding.size());
  const std::span copy = row.subspan(embedding.size(), count);
  const std::span products = row.last(2 * count);
  for (std::size_t i = 0; i < embedding.size(); ++i) embedding[i] -= mean_embedding[i];
  for (std::size_t i = 0; i < count; ++i) {
    copy[i] = logits[i];
    products[i] = logits[i] * embedding[i];
    products[count + i] = logits[i] * embedding[embedding.size() - 1 - i];
  }
  set_length(embedding, 1);
  set_length(copy, 1.5F);
  set_length(products, 0.85F);
}

std::optional<DraftHead> read_draft_head(const ModelImpl& model) {
  if (!model.file) return std::nullopt;
  const JsonField field = model.file->manifest()["draft_head_tokens"];
  if (!field) return std::nullopt;
  const std::size_t hidden = model.config.hidden;
  const std::size_t count = field.integer(1, std::min(hidden, DraftHead::max_tokens));
  DraftHead head{{}, {}, {}, DraftHead::shape(count, hidden)};
  const std::size_t tiles = codec::tile_bytes(head.matrix);
  const std::span<const std::byte> bytes = model.file->tensor("draft_head").bytes;
  if (bytes.size() != round_up(tiles + (3 * count + hidden) * sizeof(float), cache_line)) {
    field.expected("a number that fits the tensor draft_head");
  }
  codec::attach_tiles(head.matrix, bytes.data());
  const auto* floats = reinterpret_cast<const float*>(&bytes[tiles]);
  head.matrix.bias = floats;
  head.mean_logits = {floats + count, count};
  head.mean_embedding = {floats + 2 * count, hidden};
  const auto* tokens = reinterpret_cast<const Token*>(floats + 2 * count + hidden);
  head.tokens.assign(tokens, tokens + count);
  for (const Token token : head.tokens) {
    if (static_cast<std::size_t>(token) < model.config.vocabulary) continue;
    fail(ErrorCode::corrupt, "{}: its draft head names the token {}. Copy or quantize it again",
         model.name, token);
  }
  return head;
}

}  // namespace drywood
