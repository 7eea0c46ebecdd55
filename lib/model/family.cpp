#include "model/family.hpp"

#include <array>

#include "base/error.hpp"

namespace drywood {

void fuse_qkv(TensorPlace& place, const TensorId& id, const ModelConfig& model) {
  if (!id.layer || sublayer_fed_by(id.role) != Sublayer::mixer) return;
  const std::size_t queries = model.layers[*id.layer].attention.query_width();
  const std::size_t keys = model.layers[*id.layer].attention.kv_width();
  place.fused_rows = queries + 2 * keys;
  place.first_row = id.role == "query" ? 0 : id.role == "key" ? queries : queries + keys;
}

void fuse_gate_up(TensorPlace& place, const TensorId& id, const ModelConfig& model) {
  if (!id.layer || sublayer_fed_by(id.role) != Sublayer::ffn) return;
  const std::size_t width = model.layers[*id.layer].ffn.width;
  place.fused_rows = 2 * width;
  place.first_row = id.role == "up" ? width : 0;
}

const Family& find_family(const JsonField& config) {
  constexpr std::array families{&llama_family,       &mistral_family,       &qwen2_family,
                                &qwen3_family,       &smollm3_family,       &gemma3_family,
                                &gemma3_text_family, &phi3_family,          &gpt2_family,
                                &granite_family,     &granite_hybrid_family};
  const std::string& type = config["model_type"].string();
  std::string known;
  for (const Family* family : families) {
    if (family->model_type == type) return *family;
    known += format_text("{}{}", known.empty() ? "" : ", ", family->model_type);
  }
  fail(ErrorCode::unsupported, "{}: the architecture {} is not supported. Supported: {}",
       config.where(), quote(type), known);
}

}  // namespace drywood
