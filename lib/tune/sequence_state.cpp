#include "tune/sequence_state.hpp"

#include <algorithm>

namespace drywood::tune {

SharedKv::SharedKv(const ModelConfig& config, std::size_t rows)
    : offsets_(config.layers.size(), none) {
  for (std::size_t i = 0; i < config.layers.size(); ++i) {
    const LayerSpec& layer = config.layers[i];
    if (layer.is_recurrent() || layer.has_own_kv()) continue;
    std::size_t& source = offsets_[i - layer.attention.shared_kv];
    if (source == none) {
      source = size_;
      size_ += 2 * rows * layer.attention.kv_width();
    }
    offsets_[i] = source;
  }
}

void store_shared_kv(const KvWriteOp& op, float* place) {
  const std::size_t size = op.cache.rows.size() * op.cache.heads * op.cache.head_size;
  std::copy_n(op.values, size, std::copy_n(op.keys, size, place));
}

// Looking up the per-layer embeddings again takes far less memory than keeping them.
void enter_layer(const LayerSpec& layer, const SequenceState& sequence, ForwardPass& pass) {
  if (layer.input.width != 0) pass.embed(sequence.tokens);
  std::copy_n(sequence.state, pass.state().size(), pass.state().begin());
}

}  // namespace drywood::tune
