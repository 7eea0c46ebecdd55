#include "model/family.hpp"

#include <algorithm>
#include <array>

#include "base/error.hpp"

namespace drywood {
namespace {

constexpr std::array families{
    &llama_family,          &mistral_family,    &ministral3_family, &qwen2_family,
    &qwen3_family,          &qwen3_moe_family,  &qwen3_5_family,    &qwen3_5_moe_family,
    &smollm3_family,        &gemma3_family,     &gemma4_family,     &phi3_family,
    &gpt2_family,           &gpt_oss_family,    &granite_family,    &granite_moe_family,
    &granite_hybrid_family, &lfm2_family,       &lfm2_moe_family,   &bert_family,
    &roberta_family,        &xlm_roberta_family};

void reject_quantized_checkpoint(const JsonField& config) {
  for (const char* key : {"quantization_config", "quantization"}) {
    const std::string method = config[key]["quant_method"].string_or(key);
    if (!config[key] || method == "fp8") continue;
    if (method == "mxfp4" && config["model_type"].string_or("") == "gpt_oss") continue;
    fail(ErrorCode::unsupported,
         "{}: the model is already quantized ({}), which is not supported. Use the original "
         "checkpoint",
         config.where(), quote(method));
  }
}

}  // namespace

void fuse_qkv(TensorPlace& place, const TensorId& id, const ModelConfig& model) {
  if (!id.layer || sublayer_fed_by(id.role) != Sublayer::mixer) return;
  const std::size_t queries = model.layers[*id.layer].attention.query_width();
  const std::size_t keys = model.layers[*id.layer].attention.kv_width();
  place.fused_rows = queries + 2 * keys;
  place.first_row = id.role == "query" ? 0 : id.role == "key" ? queries : queries + keys;
}

void fuse_gate_up(TensorPlace& place, const TensorId& id, const ModelConfig& model) {
  if (!id.layer || sublayer_fed_by(id.role) != Sublayer::ffn) return;
  const LayerSpec& layer = model.layers[*id.layer];
  const std::size_t width = id.part ? layer.experts.width : layer.ffn.width;
  place.fused_rows = 2 * width;
  place.first_row = id.role == "up" ? width : 0;
}

void fuse_layer_inputs(TensorPlace& place, const TensorId& id, const ModelConfig& model) {
  if (id.role == "layer_embeddings") {
    place.fused_rows = model.vocabulary;
    place.first_row = id.part.value_or(0) * layer_embedding_rows;
  } else if (id.role == "input_projection" && id.layer) {
    place.fused_rows = model.layer_embedding_width;
    place.first_row = model.layers[*id.layer].input.offset;
  }
}

void fuse_mamba_input(TensorPlace& place, const TensorId& id, const RecurrentSpec& spec) {
  if (id.role != "mixer_gate" && id.role != "mixer_in" && id.role != "step") return;
  place.fused_rows = spec.value_width() + spec.channels() + spec.value_heads;
  if (id.role != "mixer_gate") place.first_row = spec.value_width();
  if (id.role == "step") place.first_row += spec.channels();
}

void fuse_convolution_input(TensorPlace& place, const TensorId& id, const RecurrentSpec& spec) {
  if (sublayer_fed_by(id.role) != Sublayer::mixer) return;
  place.fused_rows = 3 * spec.value_width();
  place.first_row = (id.role == "key" ? 0 : id.role == "query" ? 1 : 2) * spec.value_width();
}

void fuse_query_gate(TensorPlace& place, const TensorId& id, const AttentionSpec& spec) {
  if (id.role != "query" && id.role != "mixer_gate") return;
  place.fused_rows = 2 * spec.query_width();
  place.run = spec.head_size;
  place.first_row = id.role == "query" ? 0 : spec.head_size;
}

const Family& find_family(const JsonField& config) {
  const std::string& type = config["model_type"].string();
  // One wrapper may hold any of several text models.
  const std::string inner = config["text_config"]["model_type"].string_or("");
  const Family* wrapped = nullptr;
  std::string known;
  for (const Family* family : families) {
    if (family->model_type == type) return *family;
    if (family->wrapper_type == type && !type.empty() &&
        (family->model_type == inner || (inner.empty() && wrapped == nullptr))) {
      wrapped = family;
    }
    known += format_text("{}{}", known.empty() ? "" : ", ", family->model_type);
  }
  if (wrapped != nullptr) return *wrapped;
  fail(ErrorCode::unsupported, "{}: the architecture {}{} is not supported. Supported: {}",
       config.where(), quote(type), inner.empty() ? "" : " around " + quote(inner), known);
}

std::vector<const Family*> families_of(const ModelConfig& model) {
  std::vector<const Family*> found;
  const bool plain = std::ranges::none_of(model.layers, &LayerSpec::is_recurrent);
  for (const Family* family : families) {
    if (family->model_type != model.family && family->model_type != model.family + "_text")
      continue;
    if (family != &granite_family || plain) found.push_back(family);
  }
  // All of Granite's kinds have one name, but not the same names for their tensors.
  if (model.family == "granite") found.push_back(&granite_hybrid_family);
  return found;
}

ModelConfig read_model_config(const JsonField& config) {
  reject_quantized_checkpoint(config);
  reject_quantized_checkpoint(config["text_config"]);
  const Family& family = find_family(config);
  const bool wrapped = config["model_type"].string() != family.model_type;
  const JsonField text = wrapped ? config["text_config"] : config;
  if (!text) text.expected("an object");
  ModelConfig model = family.read_config(text);
  if (wrapped) model.tied_head = config["tie_word_embeddings"].boolean_or(model.tied_head);
  if (const JsonField causal = text["is_causal"]; !causal.boolean_or(true)) {
    for (LayerSpec& layer : model.layers) {
      if (layer.attention.window != 0 && !layer.attention.bidirectional) {
        fail(ErrorCode::unsupported, "{}: false is not supported with windows", causal.where());
      }
      layer.attention.bidirectional = true;
    }
  }
  check_config(model, config.where());
  return model;
}

}  // namespace drywood
