// BERT, and RoBERTa and XLM-RoBERTa, which differ from it only in where their positions start.
#include "base/error.hpp"
#include "model/families/common.hpp"

namespace drywood {
namespace {

/// RoBERTa's first position is the one after its padding token's id, which is 1.
constexpr std::size_t roberta_first_position = 2;

ModelConfig read_encoder(const JsonField& config, const char* family) {
  for (const char* key : {"is_decoder", "add_cross_attention"}) {
    if (!config[key].boolean_or(false)) continue;
    fail(ErrorCode::unsupported, "{}: BERT is supported only as an encoder", config[key].where());
  }
  if (const JsonField type = config["position_embedding_type"];
      type.string_or("absolute") != "absolute") {
    fail(ErrorCode::unsupported, "{}: {} positions are not supported. Supported: absolute",
         type.where(), quote(type.string()));
  }
  ModelConfig model =
      read_shape(config,
                 {.family = family,
                  .layers = 12,
                  .hidden = 768,
                  .ffn = 3072,
                  .heads = 12,
                  .vocabulary = 30522,
                  .context = 512,
                  .activation = "gelu"},
                 {.attention = {.qkv_bias = true, .output_bias = true, .bidirectional = true},
                  .ffn = {.gated = false, .bias = true},
                  .residual = {.normalizes_stream = true}});
  model.norm_epsilon = positive_or(config["layer_norm_eps"], 1e-12F);
  model.token_types = size_or(config["type_vocab_size"], max_token_types, 2);
  model.layer_norm = model.learned_positions = model.tied_head = true;
  return model;
}

ModelConfig read_bert(const JsonField& config) { return read_encoder(config, "bert"); }

ModelConfig read_roberta(const JsonField& config) {
  ModelConfig model = read_encoder(config, "roberta");
  if (const JsonField pad = config["pad_token_id"]; pad && pad.number() != 1) {
    fail(ErrorCode::unsupported, "{}: only the id 1 is supported", pad.where());
  }
  if (model.context <= roberta_first_position) {
    config["max_position_embeddings"].expected("more than 2");
  }
  model.context -= roberta_first_position;
  return model;
}

/// A checkpoint keeps each norm with the sublayer before it, and we with the one after it.
TensorPlace locate_bert(const TensorId& id, const ModelConfig& model) {
  constexpr RoleNames::value_type names[] = {{"embedding", "word_embeddings"},
                                             {"positions", "position_embeddings"},
                                             {"token_types", "token_type_embeddings"},
                                             {"query", "attention.self.query"},
                                             {"key", "attention.self.key"},
                                             {"value", "attention.self.value"},
                                             {"output", "attention.output.dense"},
                                             {"ffn_norm", "attention.output.LayerNorm"},
                                             {"up", "intermediate.dense"},
                                             {"down", "output.dense"},
                                             {"attention_norm", "LayerNorm"},
                                             {"final_norm", "LayerNorm"}};
  std::string prefix = id.layer ? format_text("encoder.layer.{}.", *id.layer) : "embeddings.";
  if (id.role == "attention_norm" || id.role == "final_norm") {
    const std::size_t next = id.layer.value_or(model.layers.size());
    prefix = next == 0 ? "embeddings." : format_text("encoder.layer.{}.output.", next - 1);
  }
  std::vector spellings{prefix + local_name(id, names)};
  if (id.role.ends_with("_norm")) {  // The oldest checkpoints have TensorFlow's names.
    spellings.push_back(spellings[0].substr(0, spellings[0].rfind('.')) +
                        (id.bias ? ".beta" : ".gamma"));
  }
  TensorPlace place;
  for (const std::string& name : spellings) {
    place.names.push_back(name);
    place.names.push_back(format_text("{}.{}", model.family, name));
  }
  if (id.role == "positions" && model.family == "roberta") {
    place.first_row = roberta_first_position;
    place.fused_rows = roberta_first_position + model.context;
  }
  return place;
}

}  // namespace

constinit const Family bert_family{"bert", read_bert, locate_bert};
constinit const Family roberta_family{"roberta", read_roberta, locate_bert};
constinit const Family xlm_roberta_family{"xlm-roberta", read_roberta, locate_bert};

}  // namespace drywood
