#include "model/checkpoint.hpp"

#include <algorithm>
#include <cstring>

#include "base/error.hpp"
#include "format/mishap.hpp"

namespace drywood {
namespace {

/// In steps, so that two mapped embeddings are never resident at once.
bool same_content(const SharedBytes& a, const SharedBytes& b) {
  constexpr std::size_t step = std::size_t{4} << 20;
  bool same = a.bytes.size() == b.bytes.size();
  for (std::size_t at = 0; same && at < a.bytes.size(); at += step) {
    const std::size_t size = std::min(step, a.bytes.size() - at);
    same = std::memcmp(a.bytes.data() + at, b.bytes.data() + at, size) == 0;
    a.release(a.bytes.subspan(at, size));
    b.release(b.bytes.subspan(at, size));
  }
  return same;
}

/// True for a tensor of a layer, except for buffers that follow from the config, and image towers.
bool is_layer_weight(const std::string& name) {
  const std::string path = '.' + name;
  const auto has = [&](std::string_view part) { return path.find(part) != std::string::npos; };
  return (has(".layers.") || has(".h.")) && !has(".vision_tower.") && !has(".rotary_emb.") &&
         !path.ends_with(".attn.bias") && !path.ends_with(".attn.masked_bias");
}

}  // namespace

Checkpoint::Checkpoint(TensorMap tensors, std::string name)
    : tensors_(std::move(tensors)), name_(std::move(name)) {
  for (const auto& [key, tensor] : tensors_) {
    if (!key.ends_with(".qweight") && !key.ends_with(".qzeros") && !key.ends_with(".g_idx"))
      continue;
    fail(ErrorCode::unsupported,
         "{}: tensor {} is already quantized (GPTQ or AWQ), which is not supported. Use the "
         "original checkpoint or a GGUF file",
         tensor.file, quote(key));
  }
}

const TensorMap::value_type* Checkpoint::find(const TensorPlace& place) const {
  for (const std::string& name : place.names) {
    if (const auto found = tensors_.find(name); found != tensors_.end()) return &*found;
  }
  return nullptr;
}

const TensorMap::value_type& Checkpoint::take(const TensorPlace& place,
                                              const std::vector<std::size_t>& shape) {
  const TensorMap::value_type* found = find(place);
  if (found == nullptr) {
    fail(ErrorCode::corrupt, "{}: config.json calls for tensor {}, but the weights lack it", name_,
         quote(place.names.front()));
  }
  const auto& [name, tensor] = *found;
  if (tensor.shape != shape) {
    fail(ErrorCode::corrupt, "{}: tensor {}: config.json calls for the shape {}, found {}",
         tensor.file, quote(name), shape_text(shape), shape_text(tensor.shape));
  }
  taken_.insert(name);
  return *found;
}

bool Checkpoint::has_own(const TensorPlace& place, const TensorPlace& original) const {
  const TensorMap::value_type* own = find(place);
  const TensorMap::value_type* other = find(original);
  return own != nullptr && other != nullptr &&
         (own->second.dtype != other->second.dtype ||
          !same_content(own->second.data, other->second.data));
}

void Checkpoint::refuse_leftovers() const {
  for (const auto& [name, tensor] : tensors_) {
    if (taken_.contains(name)) continue;
    const bool dropped_bias =
        name.ends_with(".bias") && taken_.contains(name.substr(0, name.rfind('.')) + ".weight");
    if (!dropped_bias && !is_layer_weight(name)) continue;
    fail(ErrorCode::unsupported,
         "{}: tensor {} has no place in the model that config.json describes. Check that the "
         "config belongs to these weights",
         tensor.file, quote(name));
  }
}

}  // namespace drywood
