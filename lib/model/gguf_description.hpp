// What a GGUF file says about its decoder.
#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

#include "format/gguf.hpp"
#include "model/description.hpp"

namespace drywood {

/// Gives the values of a tensor with one dimension of this size, or throws.
using GgufVectorReader = std::function<std::vector<float>(const std::string&, std::size_t)>;

/// Turns the metadata into a Hugging Face config, so that the code of the family reads it.
Description describe_gguf(const Gguf& file, const GgufVectorReader& read_vector);

}  // namespace drywood
