#include "gguf/tiny_gguf.hpp"

#include "base/access.hpp"
#include "base/error.hpp"
#include "base/exact_math.hpp"
#include "codec/weights.hpp"
#include "format/gguf_types.hpp"
#include "model/model_impl.hpp"
#include "support/files.hpp"
#include "support/tiny_model.hpp"
#include "tokenizer/unicode.hpp"

namespace drywood::test {
namespace {

std::string gguf_name(const TensorId& id, const std::string& family) {
  std::map<std::string_view, std::string> names{{"embedding", "token_embd"},
                                                {"positions", "position_embd"},
                                                {"attention_norm", "attn_norm"},
                                                {"query", "attn_q"},
                                                {"key", "attn_k"},
                                                {"value", "attn_v"},
                                                {"query_norm", "attn_q_norm"},
                                                {"key_norm", "attn_k_norm"},
                                                {"output", "attn_output"},
                                                {"gate", "ffn_gate"},
                                                {"up", "ffn_up"},
                                                {"down", "ffn_down"},
                                                {"post_ffn_norm", "post_ffw_norm"},
                                                {"final_norm", "output_norm"},
                                                {"head", "output"}};
  if (family == "phi3" || family == "gpt2") {
    names["query"] = names["key"] = names["value"] = "attn_qkv";
    names["gate"] = "ffn_up";
  }
  return format_text("{}{}.{}", id.layer ? format_text("blk.{}.", *id.layer) : "",
                     names.emplace(id.role, id.role).first->second, id.bias ? "bias" : "weight");
}

/// Appends rows, so that the parts of a fused tensor can come one after the other.
void add_rows(GgufWriter& file, const ModelConfig& config, const TensorId& id, const Matrix& matrix,
              bool vector) {
  GgufWriter::Tensor& tensor = file.tensors[gguf_name(id, config.family)];
  tensor.shape.resize(vector ? 1 : 2, 0);
  tensor.shape[0] += matrix.rows;
  if (!vector) tensor.shape[1] = matrix.columns;
  const bool pairs =
      (config.family == "llama" || config.family == "smollm3" || config.family == "granite") &&
      (id.role == "query" || id.role == "key");
  const std::size_t head_size = config.layers[0].attention.head_size;
  std::vector<float> values(matrix.columns);
  for (std::size_t row = 0; row < matrix.rows; ++row) {
    const std::size_t at = row % head_size;
    codec::decode_row(matrix, pairs ? row - at + at / 2 + at % 2 * (head_size / 2) : row,
                      values.data());
    tensor.data += as_text(std::as_bytes(std::span(values)));
  }
}

/// Random bytes, but for the halves: these make the weights small and centred.
std::string random_block(const GgufType& type, Random& random) {
  std::string block(type.block_bytes, '\0');
  for (char& byte : block) byte = static_cast<char>(random.below(256));
  const auto set_half = [&](std::size_t at, float value) {
    block.replace(at, 2, packed(exact::to_half(value)));
  };
  if (type.name == "MXFP4") {
    block[0] = static_cast<char>(115 + random.below(8));
    return block;
  }
  const std::map<std::string_view, std::pair<float, float>> scales_and_offsets{
      {"Q4_0", {1e-2F, 0}},     {"Q5_0", {5e-3F, 0}},      {"Q8_0", {6e-4F, 0}},
      {"Q4_1", {1e-2F, -7.3F}}, {"Q5_1", {5e-3F, -15.2F}}, {"Q4_K", {2e-4F, 7.3F}},
      {"Q5_K", {1e-4F, 15.2F}}, {"Q6_K", {3e-5F, 0}},      {"IQ4_NL", {7e-4F, 0}},
      {"IQ4_XS", {3e-5F, 0}},   {"Q2_K", {4e-3F, 1.4F}},   {"Q3_K", {1e-3F, 0}},
      {"IQ3_XXS", {3e-4F, 0}},  {"IQ3_S", {3e-4F, 0}}};
  const auto [usual, offset] = scales_and_offsets.at(type.name);
  const float scale = usual * (1 + 0.3F * random.real());
  // The types with half groups end with their f16 numbers, and the others begin with them.
  const std::size_t at = type.half_groups ? type.block_bytes - (type.has_offsets ? 4 : 2) : 0;
  set_half(at, scale);
  if (offset != 0) set_half(at + 2, offset * scale);
  return block;
}

}  // namespace

void add_byte_vocabulary(GgufWriter& file) {
  std::vector<std::string> tokens{"<|endoftext|>", "<|im_start|>", "<|im_end|>"};
  std::vector<int> kinds(tokens.size(), 3);
  for (int byte = 0; byte < 256; ++byte) {
    append_byte_spelling(tokens.emplace_back(), std::string(1, static_cast<char>(byte)));
    kinds.push_back(1);
  }
  file.set("tokenizer.ggml.model", "gpt2").set("tokenizer.ggml.pre", "gpt-2");
  file.set("tokenizer.ggml.tokens", tokens).set("tokenizer.ggml.token_type", kinds);
  file.set("tokenizer.ggml.merges", std::vector<std::string>{});
  file.set("tokenizer.ggml.eos_token_id", 2);
}

void fill_with_blocks(GgufWriter::Tensor& tensor, std::uint32_t type_id, Random& random) {
  const GgufType& type = *find_gguf_type(type_id);
  std::size_t weights = 1;
  for (const std::size_t length : tensor.shape) weights *= length;
  tensor.type = type_id;
  tensor.data.clear();
  while (tensor.data.size() < type.row_bytes(weights)) tensor.data += random_block(type, random);
}

GgufWriter gguf_from_folder(const std::filesystem::path& folder) {
  const Model opened = unwrap(Model::open(folder));
  const ModelImpl& model = *Access::impl(opened);
  const ModelConfig& config = model.config;
  const LayerSpec& layer = config.layers[0];
  GgufWriter file;
  file.set("general.architecture", config.family).set("tokenizer.chat_template", model.chat.text);
  const auto set = [&](const char* key, auto value) { file.set(config.family + '.' + key, value); };
  set("block_count", config.layers.size());
  set("context_length", config.context);
  set("embedding_length", config.hidden);
  set("feed_forward_length", layer.ffn.width);
  set("attention.head_count", layer.attention.heads);
  set("attention.head_count_kv", layer.attention.kv_heads);
  set("attention.key_length", layer.attention.head_size);
  set(config.layer_norm ? "attention.layer_norm_epsilon" : "attention.layer_norm_rms_epsilon",
      config.norm_epsilon);
  for (const NamedMatrix& named : model.matrices)
    add_rows(file, config, named.id, named.matrix, false);
  for (const NamedVector& named : model.vectors) {
    const Matrix column{
        .rows = named.values.size(), .columns = 1, .data = std::as_bytes(named.values).data()};
    add_rows(file, config, named.id, column, true);
  }
  add_byte_vocabulary(file);
  return file;
}

GgufWriter random_block_model(std::uint32_t type_id, std::size_t ffn) {
  const TempDir folder;
  write_tiny_model(folder.path(),
                   {.layers = 1, .hidden = 256, .ffn = ffn, .heads = 8, .tied = true});
  GgufWriter file = gguf_from_folder(folder.path());
  Random random(type_id);
  for (auto& entry : file.tensors) {
    if (entry.second.shape.size() == 2) fill_with_blocks(entry.second, type_id, random);
  }
  return file;
}

}  // namespace drywood::test
