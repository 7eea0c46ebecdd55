// The source of quantizing, read a matrix at a time, so that memory does not grow with depth.
#pragma once

#include <filesystem>
#include <map>
#include <vector>

#include "model/gguf_model.hpp"
#include "model/peft_folder.hpp"
#include "quantize/float_matrix.hpp"
#include "tune/products.hpp"

namespace drywood {

/// Finds where a matrix stands in a model's `matrices`, of which a mixture has tens of thousands.
class MatrixIndex {
 public:
  MatrixIndex() = default;
  explicit MatrixIndex(const ModelImpl& model);

  std::size_t operator()(const TensorId& id) const;

 private:
  std::map<std::string, std::size_t> places_;
};

/// It reads the token's first embedding, so it is neither an input nor the output of its sublayer.
inline constexpr MatrixRole input_projection_role{
    "input_projection", &LayerWeights::input_projection, Sublayer::layer_input};

/// Calls `body` with the role of each matrix of an expert, and that member of `ExpertWeights`.
template <class Body>
void for_expert_roles(const Body& body) {
  body("gate", &ExpertWeights::gate);
  body("up", &ExpertWeights::up);
  body("down", &ExpertWeights::down);
}

/// One layer's weights as f32. Those of its experts have no data.
struct FloatLayer {
  LayerWeights weights;
  std::map<std::string_view, FloatMatrix> matrices;  ///< By role. `weights` points into them.
};

class FloatModel {
 public:
  /// Opens a Hugging Face folder or a GGUF file. Throws for a `.dw` file.
  explicit FloatModel(const std::filesystem::path& source);
  /// A model whose f32 matrices lie in memory.
  explicit FloatModel(std::shared_ptr<const ModelImpl> model)
      : model_(std::move(model)), index_(*model_) {}

  /// Adds a PEFT folder's LoRA adapter to all that is read from now on. For a model from a path.
  void merge_adapter(const std::filesystem::path& folder);
  /// That adapter's fingerprint, or nothing.
  const std::string& adapter() const noexcept { return adapter_; }

  /// Of its matrices, only the shapes and biases may be used. It may have no `info`.
  const ModelImpl& model() const noexcept { return *model_; }
  const ModelConfig& config() const noexcept { return model_->config; }
  /// How a GGUF file or an MXFP4 folder stores each of `model().matrices`. It is empty for other
  /// folders, and after `merge_adapter`, since the weights are then no longer the file's.
  std::span<const GgufMatrix> gguf() const noexcept {
    return adapter_.empty() ? gguf_ : std::span<const GgufMatrix>();
  }
  TensorId head() const { return {{}, config().tied_head ? "embedding" : "head"}; }

  std::size_t index_of(const TensorId& id) const { return index_(id); }

  // These throw if a weight is not finite. `index` is a place in `model().matrices`.
  void read_row(std::size_t index, std::size_t row, float* out) const;
  FloatMatrix read(const TensorId& id) const;
  /// Experts go one at a time into `products`, where they take half the memory of floats. With
  /// `backward`, so do their transposes.
  FloatLayer read_layer(std::size_t layer, tune::PackedProducts& products,
                        bool backward = false) const;

  /// Lets the system drop a mapped matrix from memory.
  void release(std::size_t index) const;

 private:
  std::shared_ptr<const ModelImpl> model_;
  MatrixIndex index_;
  std::vector<GgufMatrix> gguf_;
  std::vector<RowDecoder> decoders_;  ///< For a folder.
  std::string adapter_;
  std::map<std::size_t, LoraFactors> updates_;  ///< By the index of the matrix.
};

}  // namespace drywood
