// Reads a LoRA adapter as PEFT saves it, and maps its modules onto our tensors.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "base/file.hpp"
#include "model/family.hpp"
#include "model/model_impl.hpp"

namespace drywood {

/// What an adapter adds to one of our tensors: b times a.
struct LoraFactors {
  std::size_t rank = 0;
  std::size_t columns = 0;
  std::vector<float> a;  ///< [rank][columns]
  std::vector<float> b;  ///< [rows][rank], with the adapter's scale.

  /// The result is the same on every CPU.
  void add_to_row(std::size_t row, float* weights) const noexcept;
};

/// One of our tensors that the adapter changes. Several may be parts of one module.
struct LoraTarget {
  TensorId id;
  std::size_t rows = 0;
  std::size_t columns = 0;
  TensorPlace place{};
  std::string module{};  ///< Its path in the checkpoint.
  Matrix a{};            ///< As stored.
  Matrix b{};
  float scale = 0;
};

class PeftFolder {
 public:
  /// Throws if the adapter does not fit the model, or is more than plain LoRA. It needs only the
  /// model's config and shapes. The model must outlive this.
  PeftFolder(const ModelImpl& model, const std::filesystem::path& folder);

  /// In the order in which a forward pass reads them; at least one.
  const std::vector<LoraTarget>& targets() const noexcept { return targets_; }
  /// Throws if a weight is not finite.
  LoraFactors read(const LoraTarget& target) const;
  /// A hash of the weights and their scales, which no other setting or the folder's name enters.
  std::string fingerprint() const;

 private:
  const ModelConfig& config_;
  std::string name_;
  SharedBytes file_;
  std::vector<LoraTarget> targets_;
};

}  // namespace drywood
