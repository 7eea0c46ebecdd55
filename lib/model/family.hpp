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
  std::vector<std::string> names;  ///< The names that it may have, the usual one first.
  std::size_t fused_rows = 0;      ///< If not 0, it is part of a tensor with this many outputs.
  std::size_t first_row = 0;       ///< Where in that fused tensor it starts.
  bool transposed = false;         ///< The matrix is stored as [inputs, outputs].
};

struct Family {
  std::string_view model_type;
  ModelConfig (*read_config)(const JsonField& config);
  TensorPlace (*locate)(const TensorId& id, const ModelConfig& model);
  bool gains_less_one = false;  ///< A checkpoint holds each norm's gain minus 1.
};

extern const Family llama_family;
extern const Family mistral_family;
extern const Family qwen2_family;
extern const Family qwen3_family;
extern const Family smollm3_family;
extern const Family gemma3_family;
extern const Family gemma3_text_family;
extern const Family phi3_family;
extern const Family gpt2_family;
extern const Family granite_family;
extern const Family granite_hybrid_family;

// These two make `place` the part that `id` names of a fused tensor, if `id` is such a part.
void fuse_qkv(TensorPlace& place, const TensorId& id, const ModelConfig& model);
void fuse_gate_up(TensorPlace& place, const TensorId& id, const ModelConfig& model);

/// The family of the config's `model_type`. If there is none, throws and lists the supported ones.
const Family& find_family(const JsonField& config);

/// What a config.json describes. Throws if it is not a model that we can load.
ModelConfig read_model_config(const JsonField& config);

}  // namespace drywood
