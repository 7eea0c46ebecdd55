// The steps of one decoder layer on one whole sequence, with each matrix's input in the open.
#pragma once

#include <array>
#include <memory>
#include <vector>

#include "base/memory.hpp"
#include "model/weights.hpp"
#include "quantize/grid.hpp"

namespace drywood {

/// The two halves of a layer. Each is a norm, matrices that read it, a mix of their outputs, and
/// one matrix that writes the mix to the state.
enum class Half { attention, ffn };

const Norm& norm_of(const LayerWeights& layer, Half half);
const Matrix& writer_of(const LayerWeights& layer, Half half);

/// Every buffer has a row for each position. Matrices are f32 or quantized; pages are f16.
class LayerSteps {
 public:
  /// `description` must outlive this.
  LayerSteps(const Description& description, std::size_t length,
             std::shared_ptr<Executor> executor);

  void norm(const Norm& norm, const float* in, float* out);
  void linear(const Matrix& matrix, const float* in, float* out);
  /// From the normed state to the input of the writer. `index` is the layer's in the description.
  void mix(const LayerWeights& layer, std::size_t index, Half half, const float* normed,
           float* out);
  /// Adds the writer's output to the state, through the family's norm if it has one there.
  void join(const LayerWeights& layer, Half half, const float* branch, float* state);
  /// All of the above, for both halves.
  void run_layer(const LayerWeights& layer, std::size_t index, float* state);

 private:
  void attend(const LayerWeights& layer, std::size_t index, const float* normed, float* out);

  const Description& description_;
  std::size_t length_;
  std::shared_ptr<Executor> executor_;
  std::shared_ptr<Backend> backend_;
  std::array<Grid, 2> turns_;
  Buffer pages_;
  std::vector<std::byte*> page_list_;
  std::vector<KvRow> places_;
  Grid queries_, keys_, values_, up_, normed_, mixed_, branch_;
};

}  // namespace drywood
