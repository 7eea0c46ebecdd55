// The model that calibration builds. Finished matrices wait on disk, not in memory.
#pragma once

#include <deque>
#include <filesystem>
#include <span>
#include <vector>

#include "model/model_impl.hpp"
#include "quantize/work_file.hpp"

namespace drywood {

class ModelBuilder final : private WeightSource {
 public:
  /// Plans a model that has the `kept` layers of `source`, less the fraction `prune_ffn` of their
  /// FFN channels. Throws if that fraction cannot be met. `source` must outlive the builder.
  ModelBuilder(const ModelImpl& source, std::vector<std::size_t> kept, double prune_ffn);

  /// Its matrices have a shape and a format, but no data.
  ModelImpl& model() noexcept { return model_; }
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
  Matrix matrix(const TensorId& id, std::size_t rows, std::size_t columns) override;
  std::span<const float> vector(const TensorId& id, std::size_t rows, std::size_t columns) override;

  const ModelImpl& source_;
  std::vector<std::size_t> kept_;
  bool pruned_;
  ModelImpl model_;
  std::deque<std::vector<float>> floats_;
};

}  // namespace drywood
