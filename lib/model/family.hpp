// A family maps a Hugging Face config and its tensor names onto the one decoder.
#pragma once

#include <string>
#include <string_view>

#include "model/description.hpp"
#include "model/weights.hpp"

namespace drywood {

struct Family {
  std::string_view model_type;
  Description (*describe)(const JsonField& config);
  std::string (*tensor_name)(const TensorId& id);
};

extern const Family llama_family;

/// The family of the config's `model_type`. Throws, naming those there are, if it has none.
const Family& find_family(const JsonField& config);

}  // namespace drywood
