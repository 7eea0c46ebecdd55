// The model that calibration builds. Finished matrices wait on disk, not in memory.
#pragma once

#include <deque>
#include <filesystem>
#include <map>
#include <span>
#include <vector>

#include "quantize/float_model.hpp"
#include "quantize/work_file.hpp"

namespace drywood {

class ModelBuilder final : private WeightSource {
 public:
  /// Plans a model that has the `kept` layers of `source`, less the fraction `prune_ffn` of their
  /// FFN channels. Throws if that fraction cannot be met. `source` must outlive the builder.
  ModelBuilder(const ModelImpl& source, std::vector<std::size_t> kept, double prune_ffn);

  /// Its matrices have a shape and a format, but no data.
  ModelImpl& model() noexcept { return model_; }
  const Matrix& planned(const TensorId& id) const { return model_.matrices[index_(id)].matrix; }
  bool is_pruned() const noexcept { return pruned_; }
  /// The numbers of its layers in the source.
  std::span<const std::size_t> kept_layers() const noexcept { return kept_; }
  /// The same tensor in the source, where its layer may have another number.
  TensorId source_id(TensorId id) const;

  // Fitting leaves its results in the work file under these names.
  static std::string tiles_name(const TensorId& id) { return id.name() + " tiles"; }
  static std::string factors_name(const TensorId& id) { return id.name() + " factors"; }
  /// Only for a vector that differs from the source's.
  static std::string vector_name(const TensorId& id) { return id.name() + " values"; }

  /// Writes the file, once every matrix is in `work`, and returns its size. It may be called again.
  std::uint64_t write(const WorkFile& work, const std::filesystem::path& path);

 private:
  const float* factors_for(const TensorId& id, std::size_t columns);
  Matrix matrix(const TensorId& id, std::size_t rows, std::size_t columns) override;
  std::span<const float> vector(const TensorId& id, std::size_t rows, std::size_t columns) override;

  std::vector<std::size_t> kept_;
  bool pruned_;
  ModelImpl model_;
  MatrixIndex index_;
  std::map<std::string, std::span<const float>> source_vectors_;  ///< By name.
  std::map<const float*, std::vector<float>> factors_;            ///< By their address.
  const float* experts_factors_ = nullptr;  ///< Those of the last layer's gates and ups.
  std::deque<std::vector<float>> floats_;
};

}  // namespace drywood
