// The model that calibration builds. Finished matrices wait on disk, not in memory.
#pragma once

#include <deque>
#include <filesystem>
#include <memory>
#include <span>
#include <vector>

#include "base/file.hpp"
#include "model/model_impl.hpp"

namespace drywood {

class ModelBuilder final : private WeightSource {
 public:
  /// Plans a model that has the `kept` layers of `source`, less the fraction `prune_ffn` of their
  /// FFN channels. Throws if that fraction cannot be met. `source` must outlive the builder.
  ModelBuilder(const ModelImpl& source, std::vector<std::size_t> kept, double prune_ffn);

  /// Its matrices have a shape and a format, but no data. The formats must be final at `begin`.
  ModelImpl& model() noexcept { return model_; }
  bool is_pruned() const noexcept { return pruned_; }
  /// The same tensor in the source, where its layer may have another number.
  TensorId source_id(TensorId id) const;

  /// Claims room on disk beside `output`.
  void begin(const std::filesystem::path& output);
  // These two return a copy that lives as long as the builder.
  const float* keep_floats(std::vector<float> values);
  const float* replace_vector(const TensorId& id, std::vector<float> values);
  void keep_tiles(std::size_t index, std::span<const std::byte> tiles);

  /// Writes the file, once every matrix has its tiles, and returns its size. It may be called
  /// again.
  std::uint64_t write(const std::filesystem::path& path) const;

 private:
  Matrix matrix(const TensorId& id, std::size_t rows, std::size_t columns) override;
  std::span<const float> vector(const TensorId& id, std::size_t size) override;

  const ModelImpl& source_;
  std::vector<std::size_t> kept_;
  bool pruned_;
  ModelImpl model_;
  std::deque<std::vector<float>> floats_;
  std::vector<std::size_t> offsets_;
  std::unique_ptr<ScratchFile> spill_;
};

}  // namespace drywood
