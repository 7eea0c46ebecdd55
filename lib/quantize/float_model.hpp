// The source of quantizing, read a matrix at a time, so that memory does not grow with depth.
#pragma once

#include <filesystem>
#include <span>
#include <vector>

#include "model/gguf_model.hpp"
#include "quantize/grid.hpp"

namespace drywood {

/// One layer's weights, whose matrices point into the grids.
struct FloatLayer {
  LayerWeights weights;
  Grid query, key, value, output, gate, up, down;
};

class FloatModel {
 public:
  /// A Hugging Face folder or a GGUF file.
  explicit FloatModel(const std::filesystem::path& source);

  /// Only the shapes and biases of its matrices may be used. It has no `info`.
  const ModelImpl& model() const noexcept { return *model_; }
  const Description& description() const noexcept { return model_->description; }

  /// One of `model().matrices`, or a run of its rows. Throws if a weight is not finite.
  Grid read(const TensorId& id) const;
  Grid read(const TensorId& id, std::size_t first, std::size_t rows) const;
  FloatLayer read_layer(std::size_t index) const;
  TensorId head() const;

  /// The state that enters the first layer: a row for each token of each sequence.
  Grid embed(std::span<const std::vector<Token>> sequences) const;

 private:
  void read_row(std::size_t index, std::size_t row, float* out) const;
  void release(std::size_t index) const;

  std::shared_ptr<const ModelImpl> model_;
  std::vector<GgufMatrix> gguf_;  ///< Empty for a folder.
};

/// The float model of a folder. Throws for a `.dw` file.
std::shared_ptr<const ModelImpl> open_float_folder(const std::filesystem::path& source);

/// Where a matrix stands in `model.matrices`.
std::size_t matrix_index(const ModelImpl& model, const TensorId& id);

[[noreturn]] void fail_not_finite(const ModelImpl& model, const TensorId& id);

}  // namespace drywood
