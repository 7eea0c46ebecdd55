// A family maps a Hugging Face config onto layer specs, and our tensors onto its tensor names.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "model/model_config.hpp"
#include "model/weights.hpp"

namespace drywood {

/// Where one of our tensors lies in a Hugging Face checkpoint.
struct TensorPlace {
  /// What turns a stored vector into ours.
  enum class Transform { none, plus_one, negated_exp };

  std::vector<std::string> names;  ///< The names that it may have, the usual one first.
  std::size_t fused_rows = 0;      ///< If not 0, it is part of a tensor with this many outputs.
  std::size_t first_row = 0;       ///< Where in that fused tensor it starts.
  bool transposed = false;         ///< The matrix is stored as [inputs, outputs].
  /// If not 0, runs of this many of its rows alternate with those of another tensor.
  std::size_t run = 0;
  std::size_t stack = 0;  ///< If not 0, this many are stacked, and `TensorId::part` picks one.
  Transform transform = Transform::none;
  std::vector<TensorPlace> otherwise{};  ///< Where else checkpoints have it.

  /// Where our row `row` lies among the tensor's outputs.
  std::size_t stored_row(std::size_t row) const noexcept {
    return first_row + (run == 0 ? row : row / run * 2 * run + row % run);
  }
};

struct Family {
  std::string_view model_type;
  ModelConfig (*read_config)(const JsonField& config);
  TensorPlace (*locate)(const TensorId& id, const ModelConfig& model);
  /// The `model_type` of a model that wraps this one together with an image tower, if there is one.
  std::string_view wrapper_type{};
};

extern const Family llama_family;
extern const Family mistral_family;
extern const Family ministral3_family;
extern const Family qwen2_family;
extern const Family qwen3_family;
extern const Family qwen3_moe_family;
extern const Family qwen3_5_family;
extern const Family qwen3_5_moe_family;
extern const Family smollm3_family;
extern const Family gemma3_family;
extern const Family gemma4_family;
extern const Family phi3_family;
extern const Family gpt2_family;
extern const Family gpt_oss_family;
extern const Family granite_family;
extern const Family granite_moe_family;
extern const Family granite_hybrid_family;
extern const Family lfm2_family;
extern const Family lfm2_moe_family;
extern const Family bert_family;
extern const Family roberta_family;
extern const Family xlm_roberta_family;

// These make `place` the part that `id` names of a fused tensor, if `id` is such a part.
void fuse_qkv(TensorPlace& place, const TensorId& id, const ModelConfig& model);
void fuse_gate_up(TensorPlace& place, const TensorId& id, const ModelConfig& model);
void fuse_layer_inputs(TensorPlace& place, const TensorId& id, const ModelConfig& model);
void fuse_mamba_input(TensorPlace& place, const TensorId& id, const RecurrentSpec& spec);
void fuse_convolution_input(TensorPlace& place, const TensorId& id, const RecurrentSpec& spec);
void fuse_query_gate(TensorPlace& place, const TensorId& id, const AttentionSpec& spec);

/// The family of the config's `model_type`, or of the text model that it wraps. If there is none,
/// throws and lists the supported ones.
const Family& find_family(const JsonField& config);

/// The families whose checkpoints a model may have come from, going by what a `.dw` file keeps.
std::vector<const Family*> families_of(const ModelConfig& model);

/// What a config.json describes. Throws if it is not a model that we can load.
ModelConfig read_model_config(const JsonField& config);

}  // namespace drywood
