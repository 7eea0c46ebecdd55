// What a whole sequence carries from one layer to the next, for work that runs a layer at a time.
#pragma once

#include <span>
#include <vector>

#include "model/forward_pass.hpp"

namespace drywood::tune {

/// The same shape holds the gradients by its floats.
struct SequenceState {
  std::span<const Token> tokens;
  float* state;      ///< The residual stream: [tokens][hidden].
  float* shared_kv;  ///< As `SharedKv` lays it out.
};

/// Where the keys and values lie that later layers read too.
class SharedKv {
 public:
  /// For sequences of up to `rows` tokens.
  SharedKv(const ModelConfig& config, std::size_t rows);

  /// The floats of one sequence. It is 0 for most models.
  std::size_t size() const noexcept { return size_; }
  /// The keys in `all` that a layer writes or reads, or null. The values follow them.
  float* of(std::size_t layer, float* all) const noexcept {
    return offsets_[layer] != none ? all + offsets_[layer] : nullptr;
  }

 private:
  static constexpr std::size_t none = SIZE_MAX;

  std::vector<std::size_t> offsets_;
  std::size_t size_ = 0;
};

/// Copies the keys and values of `op` to their place, which `SharedKv::of` gave.
void store_shared_kv(const KvWriteOp& op, float* place);

/// Gives `pass`, which has a row for each token, what `layer` reads of the sequence, apart from
/// shared keys and values.
void enter_layer(const LayerSpec& layer, const SequenceState& sequence, ForwardPass& pass);

}  // namespace drywood::tune
