#include "model/weights.hpp"

#include <algorithm>
#include <cmath>

#include "base/error.hpp"

namespace drywood {
namespace {

class WeightLoader {
 public:
  WeightLoader(const ModelConfig& config, WeightSource& source)
      : config_(config), source_(source), hidden_(config.hidden) {}

  Weights load() {
    weights_.embedding = matrix("embedding", config_.vocabulary, hidden_);
    if (config_.learned_positions)
      weights_.positions = matrix("positions", config_.context, hidden_);
    if (const std::size_t types = config_.token_types; types != 0) {
      weights_.token_types = source_.vector({{}, "token_types"}, types, hidden_);
    }
    load_layer_embeddings();
    for (const LayerSpec& spec : config_.layers) {
      layer_ = weights_.layers.size();
      load_layer(spec, weights_.layers.emplace_back());
    }
    layer_.reset();
    weights_.final_norm = norm("final_norm", hidden_);
    weights_.head =
        config_.tied_head ? weights_.embedding : matrix("head", config_.vocabulary, hidden_);
    if (config_.pooling) load_stages(*config_.pooling);
    return std::move(weights_);
  }

 private:
  std::span<const float> vector(std::string_view role, std::size_t size, bool bias = false) {
    return source_.vector({layer_, role, bias, part_}, size, 1);
  }

  Norm norm(std::string_view role, std::size_t size) {
    Norm result{vector(role, size), config_.norm_epsilon};
    if (config_.layer_norm) result.bias = vector(role, size, true).data();
    return result;
  }

  std::span<const float> constant(std::size_t size, float value) {
    return *weights_.constants.emplace_back(std::make_shared<std::vector<float>>(size, value));
  }

  Matrix matrix(std::string_view role, std::size_t rows, std::size_t columns, bool bias = false) {
    Matrix result = source_.matrix({layer_, role, false, part_}, rows, columns);
    if (bias) result.bias = vector(role, rows, true).data();
    return result;
  }

  DenseWeights dense(std::string_view role, std::size_t outputs, bool bias = false) {
    return {source_.vector({layer_, role}, outputs, hidden_),
            bias ? vector(role, outputs, true).data() : nullptr};
  }

  void load_layer_embeddings() {
    const std::size_t width = config_.layer_embedding_width;
    for (std::size_t first = 0; width != 0 && first < config_.vocabulary;
         first += layer_embedding_rows) {
      part_ = first / layer_embedding_rows;
      const std::size_t rows = std::min(layer_embedding_rows, config_.vocabulary - first);
      weights_.layer_embeddings.push_back(matrix("layer_embeddings", rows, width));
    }
    part_.reset();
  }

  void load_stages(const PoolingSpec& spec) {
    std::size_t inputs = spec.modes.size() * hidden_;
    for (const PoolingStage& stage : spec.stages) {
      part_ = weights_.stages.size();
      DenseWeights& w = weights_.stages.emplace_back();
      if (stage.outputs == 0) continue;
      w.values = source_.vector({{}, "stages", false, part_}, stage.outputs, inputs);
      if (stage.bias) w.bias = vector("stages", stage.outputs, true).data();
      inputs = stage.outputs;
    }
  }

  void load_layer(const LayerSpec& spec, LayerWeights& w) {
    const bool post_norms = spec.residual.post_norm;
    w.attention_norm = norm("attention_norm", hidden_);
    spec.is_recurrent() ? load_recurrent(spec, w) : load_attention(spec.attention, w);
    if (post_norms) w.post_attention_norm = norm("post_attention_norm", hidden_);
    w.ffn_norm = norm("ffn_norm", hidden_);
    if (const FfnSpec& ffn = spec.ffn; ffn.width != 0) {
      if (ffn.gated) w.gate = matrix("gate", ffn.width, hidden_, ffn.bias);
      w.up = matrix("up", ffn.width, hidden_, ffn.bias);
      w.down = matrix("down", hidden_, ffn.width, ffn.bias);
    }
    if (spec.experts.count != 0) load_experts(spec.experts, spec.ffn.bias, w);
    if (post_norms) w.post_ffn_norm = norm("post_ffn_norm", hidden_);
    if (const std::size_t width = spec.input.width; width != 0) {
      w.input_projection = matrix("input_projection", width, hidden_);
      w.input_norm = norm("input_norm", width);
      w.input_gate = matrix("input_gate", width, hidden_);
      w.input_out = matrix("input_out", hidden_, width);
      if (post_norms) w.post_input_norm = norm("post_input_norm", hidden_);
    }
    if (spec.output_scale) w.output_scale = vector("output_scale", 1);
  }

  void load_attention(const AttentionSpec& spec, LayerWeights& w) {
    const bool own_kv = spec.shared_kv == 0;
    w.query = matrix("query", spec.query_width(), hidden_, spec.qkv_bias);
    if (own_kv) w.key = matrix("key", spec.kv_width(), hidden_, spec.qkv_bias);
    if (own_kv && !spec.keys_as_values) {
      w.value = matrix("value", spec.kv_width(), hidden_, spec.qkv_bias);
    }
    if (spec.output_gate) {
      w.mixer_gate = matrix("mixer_gate", spec.query_width(), hidden_, spec.qkv_bias);
    }
    if (spec.head_norms) w.query_norm = norm("query_norm", spec.head_size);
    if (spec.head_norms && own_kv) w.key_norm = norm("key_norm", spec.head_size);
    if (spec.value_norm) w.value_norm = {constant(spec.head_size, 1), config_.norm_epsilon};
    if (spec.sinks) w.sinks = vector("sinks", spec.heads);
    w.output = matrix("output", hidden_, spec.query_width(), spec.output_bias);
  }

  void load_recurrent(const LayerSpec& layer, LayerWeights& w) {
    const RecurrentSpec& spec = layer.recurrent;
    const std::size_t width = spec.value_width();
    if (layer.mixer == Mixer::convolution) {
      w.query = matrix("query", width, hidden_, spec.bias);
      w.key = matrix("key", width, hidden_, spec.bias);
      w.value = matrix("value", width, hidden_, spec.bias);
    } else {
      w.mixer_in = matrix("mixer_in", spec.channels(), hidden_, spec.bias);
      w.mixer_gate = matrix("mixer_gate", width, hidden_, spec.bias);
      w.step = dense("step", spec.value_heads, spec.bias);
      w.step_bias = vector("step_bias", spec.value_heads);
      w.decay_rate = vector("decay_rate", spec.value_heads);
    }
    w.convolution.values = source_.vector({layer_, "convolution"}, spec.taps, spec.channels());
    if (spec.convolution_bias) {
      w.convolution.bias = vector("convolution", spec.channels(), true).data();
    }
    if (layer.mixer == Mixer::gated_delta) {
      const auto size = static_cast<float>(spec.key_size);
      w.strength = dense("strength", spec.value_heads, spec.bias);
      // This is x / sqrt(sum of squares + 1e-6), written as an RMS norm.
      w.key_norm = {constant(spec.key_size, 1 / std::sqrt(size)), 1e-6F / size};
      // Queries should also be divided by sqrt(size). The norm after them undoes any factor, apart
      // from its effect on epsilon.
      w.mixer_norm = {vector("mixer_norm", spec.value_size), config_.norm_epsilon * size};
    } else if (layer.mixer == Mixer::mamba2) {
      w.skip = vector("skip", spec.value_heads);
      w.mixer_norm = {vector("mixer_norm", width), config_.norm_epsilon};
    }
    w.output = matrix("output", hidden_, width, spec.bias);
  }

  void load_experts(const ExpertsSpec& spec, bool bias, LayerWeights& w) {
    if (spec.shared_gate) w.shared_gate = dense("shared_gate", 1);
    w.router = dense("router", spec.count, spec.router_bias);
    if (spec.selection_bias) w.selection_bias = vector("selection_bias", spec.count);
    while (w.experts.size() < spec.count) {
      part_ = w.experts.size();
      ExpertWeights& expert = w.experts.emplace_back();
      expert.gate = matrix("gate", spec.width, hidden_, bias);
      expert.up = matrix("up", spec.width, hidden_, bias);
      expert.down = matrix("down", hidden_, spec.width, bias);
    }
    part_.reset();
    if (!spec.own_norms) return;
    w.expert_scales = vector("expert_scales", spec.count);
    w.router_norm = norm("router_norm", hidden_);
    w.experts_norm = norm("experts_norm", hidden_);
    w.post_experts_norm = norm("post_experts_norm", hidden_);
    w.post_shared_norm = norm("post_shared_norm", hidden_);
  }

  const ModelConfig& config_;
  WeightSource& source_;
  std::size_t hidden_;
  std::optional<std::size_t> layer_;
  std::optional<std::size_t> part_;
  Weights weights_;
};

}  // namespace

std::string TensorId::name() const {
  return format_text("{}{}{}{}", layer ? format_text("layers.{}.", *layer) : "", role,
                     part ? format_text(".{}", *part) : "", bias ? ".bias" : "");
}

std::optional<Sublayer> sublayer_fed_by(std::string_view role) noexcept {
  for (const MatrixRole& input : input_roles) {
    if (input.name == role) return input.sublayer;
  }
  return std::nullopt;
}

bool belongs_to_mixer(std::string_view role) noexcept {
  constexpr std::array<std::string_view, 8> others{
      "convolution", "step", "step_bias", "decay_rate", "strength", "skip", "mixer_norm", "output"};
  return sublayer_fed_by(role) == Sublayer::mixer || std::ranges::count(others, role) != 0;
}

Weights load_weights(const ModelConfig& config, WeightSource& source) {
  return WeightLoader(config, source).load();
}

}  // namespace drywood
