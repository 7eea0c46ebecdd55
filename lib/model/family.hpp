// A family maps a Hugging Face config and its tensor names onto the one decoder.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "model/description.hpp"
#include "model/weights.hpp"

namespace drywood {

/// Where one of our tensors lies in a Hugging Face checkpoint.
struct TensorPlace {
  std::vector<std::string> names;  ///< Its spellings, the usual one first.
  std::size_t fused_rows = 0;      ///< If not 0, it is a part of a tensor with so many outputs,
  std::size_t first_row = 0;       ///< from this one on.
  bool transposed = false;         ///< A matrix is stored as [inputs, outputs].
};

struct Family {
  std::string_view model_type;
  Description (*describe)(const JsonField& config);
  TensorPlace (*locate)(const TensorId& id, const Description& description);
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

/// The family of the config's `model_type`. Throws, naming those there are, if it has none.
const Family& find_family(const JsonField& config);

/// What a config.json describes. Throws if it is not a model that we can load.
Description describe_config(const JsonField& config);

}  // namespace drywood
