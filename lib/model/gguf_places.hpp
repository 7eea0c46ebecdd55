// Where llama.cpp's converter puts each of our tensors.
#pragma once

#include "format/gguf.hpp"
#include "model/family.hpp"

namespace drywood {

/// The place has one name. Of those that the tensor may have, it is the one that `file` has, or
/// else the usual one.
TensorPlace locate_in_gguf(const Gguf& file, const TensorId& id, const ModelConfig& model);

}  // namespace drywood
