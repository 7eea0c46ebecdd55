// The architecture that a GGUF file's metadata describes.
#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

#include "format/gguf.hpp"
#include "model/model_config.hpp"

namespace drywood {

/// Gives the values of a tensor with one dimension of this size, or throws.
using GgufVectorReader = std::function<std::vector<float>(const std::string&, std::size_t)>;

/// Translates the metadata into a Hugging Face config, which the family then reads.
ModelConfig read_gguf_config(const Gguf& file, const GgufVectorReader& read_vector);

}  // namespace drywood
