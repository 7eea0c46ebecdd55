#include "model/encoder.hpp"

#include <algorithm>
#include <cmath>

#include "base/checked.hpp"
#include "base/cpu.hpp"
#include "base/exact_math.hpp"
#include "base/finite.hpp"
#include "codec/kv_block.hpp"

namespace drywood {
namespace {

/// The positions of a text that pooling reads. The last layer computes no others.
std::pair<std::size_t, std::size_t> pooled_range(const PoolingSpec& spec,
                                                 const EncoderInput& input) {
  const std::size_t end = input.tokens.size();
  const std::size_t first = std::min(input.unpooled, end - 1);
  if (spec.modes.size() == 1 && spec.modes[0] == Pooling::first) return {first, first + 1};
  if (spec.modes.size() == 1 && spec.modes[0] == Pooling::last) return {end - 1, end};
  return {first, end};
}

/// Pools `count` rows, the first of which has the position `first`, into `out`, which is zero.
void pool_rows(Pooling mode, const float* rows, std::size_t first, std::size_t count,
               std::span<float> out) {
  const std::size_t width = out.size();
  if (mode == Pooling::first || mode == Pooling::last || mode == Pooling::max) {
    std::copy_n(rows + (mode == Pooling::last ? (count - 1) * width : 0), width, out.begin());
    for (std::size_t r = 1; mode == Pooling::max && r < count; ++r) {
      for (std::size_t c = 0; c < width; ++c) out[c] = std::max(out[c], rows[r * width + c]);
    }
    return;
  }
  float total = 0;
  for (std::size_t r = 0; r < count; ++r) {
    const float weight = mode == Pooling::weighted_mean ? static_cast<float>(first + r + 1) : 1;
    for (std::size_t c = 0; c < width; ++c) out[c] += weight * rows[r * width + c];
    total += weight;
  }
  if (mode == Pooling::mean_sqrt_length) total = std::sqrt(total);
  for (float& value : out) value /= total;
}

}  // namespace

const PoolingSpec& require_pooling(const ModelImpl& model) {
  if (!model.config.pooling) {
    fail(ErrorCode::unsupported,
         "{}: this is {}: it has no modules.json that says how to pool its tokens. Use a "
         "sentence-transformers model or a cross-encoder",
         model.name,
         model.config.generates() ? "a language model, not an embedding model" : "a bare encoder");
  }
  if (!std::ranges::all_of(model.config.layers, &LayerSpec::has_own_kv)) {
    fail(ErrorCode::unsupported,
         "{}: embedding with recurrent layers or shared keys and values is not supported",
         model.name);
  }
  return *model.config.pooling;
}

void normalize_length(std::span<float> vector) noexcept {
  double squares = 0;
  for (const double value : vector) squares += value * value;
  const double length = std::max(std::sqrt(squares), 1e-12);
  for (float& value : vector) value = static_cast<float>(value / length);
}

Encoder::Encoder(const ModelImpl& model, Backend& backend, KvType kv_type, std::size_t max_rows)
    : model_(model),
      spec_(require_pooling(model)),
      backend_(backend),
      kv_type_(kv_type),
      max_rows_(max_rows),
      pass_(model, backend, elementwise_, max_rows) {}

std::span<const float> Encoder::encode(std::span<const EncoderInput> inputs,
                                       const std::function<void()>& pause) {
  run_layers(inputs, false, pause);
  const FloatMode mode;
  pool(inputs);
  run_stages(inputs.size());
  if (!all_finite(pass_.state()) || !all_finite(vectors_)) {
    fail(ErrorCode::corrupt, "{}: the model computed a number that is not finite", model_.name);
  }
  return vectors_;
}

void Encoder::make_pages(std::span<const EncoderInput> inputs) {
  std::size_t page_bytes = 0;
  for (const LayerSpec& layer : model_.config.layers) {
    const AttentionSpec& spec = layer.attention;
    page_bytes =
        std::max(page_bytes, spec.kv_heads * codec::KvBlock{kv_type_, spec.head_size}.bytes());
  }
  std::size_t count = 0;
  for (const EncoderInput& input : inputs)
    count += ceil_div(input.tokens.size(), codec::block_size);
  if (count <= page_table_.size()) return;
  page_table_.clear();
  pages_ = Buffer(checked_mul(count, page_bytes));
  for (std::size_t i = 0; i < count; ++i) page_table_.push_back(pages_.data() + i * page_bytes);
}

void Encoder::embed(std::span<const EncoderInput> inputs, bool keeps_all_rows) {
  const FloatMode mode;
  make_pages(inputs);
  pass_.clear();
  tokens_.clear();
  following_.clear();
  std::byte* const* pages = page_table_.data();
  for (const EncoderInput& input : inputs) {
    const std::size_t length = input.tokens.size();
    const auto [first, end] = pooled_range(spec_, input);
    for (std::size_t i = 0; i < length; ++i) {
      pass_.add_row(i, keeps_all_rows || (i >= first && i < end));
      pass_.rows().back().pages = pages;
      following_.push_back(length - 1 - i);
    }
    tokens_.insert(tokens_.end(), input.tokens.begin(), input.tokens.end());
    pages += ceil_div(length, codec::block_size);
  }
  pass_.embed(tokens_);

  const std::size_t types = model_.config.token_types;
  const std::size_t hidden = model_.config.hidden;
  std::size_t row = 0;
  for (const EncoderInput& input : inputs) {
    for (std::size_t i = 0; types != 0 && i < input.tokens.size(); ++i, ++row) {
      const std::size_t type = input.types.empty() || input.types[i] >= types ? 0 : input.types[i];
      elementwise_.add(pass_.state().subspan(row * hidden, hidden),
                       &model_.weights.token_types[type * hidden]);
    }
  }
}

void Encoder::run_layers(std::span<const EncoderInput> inputs, bool keeps_all_rows,
                         const std::function<void()>& pause) {
  embed(inputs, keeps_all_rows);
  for (std::size_t i = 0; i < model_.config.layers.size(); ++i) {
    if (pause && i > 0) pause();
    const FloatMode mode;  // `pause` may call the host, which expects its own.
    const AttentionSpec& spec = model_.config.layers[i].attention;
    const std::size_t reach = spec.window != 0 ? spec.window - 1 : SIZE_MAX;
    for (std::size_t r = 0; spec.bidirectional && r < following_.size(); ++r) {
      pass_.rows()[r].lookahead = std::min(reach, following_[r]);
    }
    pass_.run_layer(i, model_.weights.layers[i], {kv_type_});
  }
}

void Encoder::pool(std::span<const EncoderInput> inputs) {
  const std::size_t hidden = model_.config.hidden;
  float* rows = pass_.state().data();
  unwrap(backend_.norm({model_.weights.final_norm, pass_.rows().size(), rows, rows}));
  vectors_.assign(inputs.size() * spec_.modes.size() * hidden, 0);
  float* out = vectors_.data();
  for (const EncoderInput& input : inputs) {
    const auto [first, end] = pooled_range(spec_, input);
    for (const Pooling mode : spec_.modes) {
      pool_rows(mode, rows, first, end - first, {out, hidden});
      out += hidden;
    }
    rows += (end - first) * hidden;
  }
}

void Encoder::run_stages(std::size_t count) {
  using Kind = PoolingStage::Kind;
  for (std::size_t i = 0; i < spec_.stages.size(); ++i) {
    const PoolingStage& stage = spec_.stages[i];
    const std::size_t width = vectors_.size() / count;
    if (stage.kind == Kind::normalize) {
      for (std::size_t r = 0; r < count; ++r) normalize_length({&vectors_[r * width], width});
      continue;
    }
    const DenseWeights& weights = model_.weights.stages[i];
    staged_.resize(count * stage.outputs);
    unwrap(backend_.dense(
        {weights.values, width, weights.bias, count, vectors_.data(), staged_.data()}));
    vectors_.swap(staged_);
    if (stage.kind == Kind::tanh) elementwise_.soft_cap(vectors_, 1);
    if (stage.kind != Kind::sigmoid) continue;
    for (float& value : vectors_) value = static_cast<float>(1 / (1 + exact::exp(-value)));
  }
}

}  // namespace drywood
