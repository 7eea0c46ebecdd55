// Whether the parts of a model's architecture fit together, and suit the kernels.
#include <algorithm>
#include <cmath>

#include "base/error.hpp"
#include "codec/constants.hpp"
#include "model/model_config.hpp"

namespace drywood {
namespace {

void require(bool holds, std::string_view name, std::string_view problem) {
  if (!holds) fail(ErrorCode::corrupt, "{}: {}", name, problem);
}

void check_head_size(std::size_t size, std::string_view name) {
  if (size != 0 && size % codec::lanes == 0 && size <= codec::max_head_size) return;
  fail(ErrorCode::unsupported,
       "{}: expected a head size that is a multiple of {} up to {}, found {}", name, codec::lanes,
       codec::max_head_size, size);
}

void check_attention(const AttentionSpec& spec, const Rope& rope, std::string_view name) {
  if (spec.heads % spec.kv_heads != 0) {
    fail(ErrorCode::corrupt, "{}: the {} attention heads are not a multiple of the {} KV heads",
         name, spec.heads, spec.kv_heads);
  }
  const std::size_t size = spec.head_size;
  check_head_size(size, name);
  require(spec.value_norm || !spec.keys_as_values, name, "keys serve as values without a norm");
  require(spec.query_growth == 0 || spec.query_period != 0, name, "query_period is missing");
  if (2 * rope.frequencies.size() > size) {
    fail(ErrorCode::corrupt, "{}: RoPE rotates {} channels, but a head has {}", name,
         2 * rope.frequencies.size(), size);
  }
}

void check_rope(const Rope& rope, std::string_view name) {
  if (2 * rope.frequencies.size() > codec::max_head_size) {
    fail(ErrorCode::corrupt, "{}: RoPE rotates more channels than any head has", name);
  }
  if (!rope.long_frequencies.empty() &&
      (rope.long_frequencies.size() != rope.frequencies.size() || rope.short_context == 0)) {
    fail(ErrorCode::corrupt, "{}: LongRoPE needs two tables of one length and a short context",
         name);
  }
  if (!std::isfinite(rope.scale) || rope.scale <= 0) {
    fail(ErrorCode::corrupt, "{}: expected a finite RoPE scale above 0, found {}", name,
         rope.scale);
  }
  // This keeps every angle in the range of `exact::sine_cosine`.
  for (const std::vector<float>* table : {&rope.frequencies, &rope.long_frequencies}) {
    for (const float frequency : *table) {
      if (frequency >= 0 && frequency <= 4) continue;
      fail(ErrorCode::unsupported, "{}: expected RoPE frequencies from 0 to 4, found {}", name,
           frequency);
    }
  }
}

void check_shared_kv(std::span<const LayerSpec> layers, std::size_t index, std::string_view name) {
  const AttentionSpec& own = layers[index].attention;
  require(own.shared_kv <= index && layers[index - own.shared_kv].has_own_kv(), name,
          "a layer shares the keys and values of a layer that has none");
  const AttentionSpec& source = layers[index - own.shared_kv].attention;
  require(source.kv_heads == own.kv_heads && source.head_size == own.head_size &&
              source.window == own.window,
          name, "layers that share keys and values differ in their heads or windows");
}

void check_recurrent(const LayerSpec& layer, std::size_t hidden, std::string_view name) {
  const RecurrentSpec& spec = layer.recurrent;
  if (spec.taps == 0 || spec.taps > codec::max_taps) {
    fail(ErrorCode::unsupported, "{}: expected a convolution of 1 to {} taps, found {}", name,
         codec::max_taps, spec.taps);
  }
  if (layer.mixer == Mixer::convolution) {
    return require(spec.key_heads == 0 && spec.value_heads == 1 && spec.value_size == hidden, name,
                   "a short convolution must be as wide as the state");
  }
  check_head_size(spec.key_size, name);
  check_head_size(spec.value_size, name);
  require(spec.key_heads != 0 && spec.value_heads != 0 && spec.value_heads % spec.key_heads == 0,
          name, "a recurrent layer's value heads are not a multiple of its key heads or groups");
}

void check_feed_forward(const LayerSpec& layer, std::string_view name) {
  const ExpertsSpec& spec = layer.experts;
  if (spec.count == 0) return require(layer.ffn.width != 0, name, "a layer has no FFN");
  if (spec.used == 0 || spec.used > spec.count) {
    fail(ErrorCode::corrupt, "{}: expected each token to use 1 to {} experts, found {}", name,
         spec.count, spec.used);
  }
  require(spec.width != 0 && layer.ffn.gated, name, "experts need a width and a gate");
}

}  // namespace

void check_config(const ModelConfig& config, std::string_view name) {
  for (std::size_t i = 0; i < config.layers.size(); ++i) {
    const LayerSpec& layer = config.layers[i];
    if (layer.is_recurrent()) {
      check_recurrent(layer, config.hidden, name);
    } else {
      check_attention(layer.attention, config.ropes[layer.attention.rope], name);
      check_shared_kv(config.layers, i, name);
    }
    check_feed_forward(layer, name);
    require(layer.attention.bidirectional == config.layers[0].attention.bidirectional, name,
            "some layers are bidirectional, and others causal");
    require(!layer.residual.normalizes_stream ||
                (layer.has_own_kv() && layer.experts.count == 0 && !layer.attention.value_norm &&
                 !layer.attention.output_gate),
            name, "only a plain layer can normalize the stream");
    require(layer.input.offset + layer.input.width <= config.layer_embedding_width, name,
            "a layer's input lies outside the per-layer embeddings");
  }
  if (std::ranges::all_of(config.layers, &LayerSpec::is_recurrent)) {
    fail(ErrorCode::unsupported, "{}: a model without any attention layer is not supported", name);
  }
  for (const Rope& rope : config.ropes) check_rope(rope, name);
  if (!config.ropes[1].long_frequencies.empty()) {
    fail(ErrorCode::unsupported, "{}: LongRoPE on sliding-window layers is not supported", name);
  }
}

}  // namespace drywood
