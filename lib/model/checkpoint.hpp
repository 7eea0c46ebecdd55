// The tensors of a Hugging Face folder, and which of them a model has taken.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "format/safetensors.hpp"
#include "model/family.hpp"

namespace drywood {

class Checkpoint {
 public:
  /// Throws if the tensors are those of GPTQ or AWQ. `name` is for messages.
  Checkpoint(TensorMap tensors, std::string name);

  /// Throws if the tensor is missing or has another shape.
  const TensorMap::value_type& take(const TensorPlace& place,
                                    const std::vector<std::size_t>& shape);

  /// Whether there are tensors at both places, and they differ.
  bool has_own(const TensorPlace& place, const TensorPlace& original) const;

  /// Throws if a part of the decoder was never taken: to leave it out would be to run another model
  /// than the folder holds.
  void refuse_leftovers() const;

 private:
  const TensorMap::value_type* find(const TensorPlace& place) const;

  TensorMap tensors_;
  std::string name_;
  std::set<std::string> taken_;
};

}  // namespace drywood
