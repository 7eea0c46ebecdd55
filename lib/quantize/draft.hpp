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

/// `description` with only the `kept` layers.
Description with_layers(Description description, std::span<const std::size_t> kept);

class Draft {
 public:
  /// Of the `kept` layers of `source`, which must outlive it, with `ffn` channels in each.
  Draft(const ModelImpl& source, std::span<const std::size_t> kept, std::size_t ffn);

  /// Its matrices have only their shapes.
  const ModelImpl& model() const noexcept { return model_; }
  /// Where one of them stands in the source's list.
  std::size_t source_index(std::size_t index) const noexcept { return source_indices_[index]; }
  /// The form of each, in the same order. The formats must be set before `begin`.
  std::vector<Matrix>& targets() noexcept { return targets_; }

  /// With the formats as they are now.
  std::uint64_t file_bytes() const;

  void begin(const std::filesystem::path& output);
  /// Each returns a copy that lives as long as the draft.
  const float* keep_floats(std::vector<float> values);
  const float* replace_vector(const TensorId& id, std::vector<float> values);
  void keep_tiles(std::size_t index, std::span<const std::byte> tiles);

  /// After the last matrix. It may be called again.
  void write(const std::filesystem::path& path, KvType kv_type);

 private:
  ModelImpl model_;
  std::vector<std::size_t> source_indices_;
  std::vector<Matrix> targets_;
  std::deque<std::vector<float>> floats_;
  std::vector<std::size_t> offsets_;
  std::unique_ptr<ScratchFile> spill_;
};

}  // namespace drywood
