// The implementation of `Model`, whether it came from a `.dw` file, a GGUF file or a folder.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>

#include "base/hash.hpp"
#include "chat/chat_source.hpp"
#include "drywood/model.hpp"
#include "format/dw_file.hpp"
#include "format/safetensors.hpp"
#include "model/generation_config.hpp"
#include "model/gguf_matrix.hpp"
#include "model/weights.hpp"

namespace drywood {

struct NamedMatrix {
  TensorId id;
  Matrix matrix;
  SharedBytes stored;  ///< For a matrix stored by column, this is the whole fused tensor.
};

struct NamedVector {
  TensorId id;
  std::span<const float> values;
};

struct detail::ModelImpl {
  std::string name;  ///< For messages.
  ModelConfig config;
  std::vector<NamedMatrix> matrices;
  std::vector<NamedVector> vectors;
  std::vector<std::vector<float>> converted;  ///< The vectors of a float model, as f32.
  Weights weights;
  KvType kv_type = KvType::f32;
  SharedBytes tokenizer_tables;
  std::optional<Tokenizer> tokenizer;  ///< Set in every finished model.
  ChatSource chat;
  GenerationDefaults generation;
  std::optional<DwFile> file;
  ModelInfo info;
  bool long_rope = false;  ///< It was opened with a context that needs `Rope::long_frequencies`.
  Hash128 identity;        ///< Quantized models with the same identity give the same bits.
};

using detail::ModelImpl;

struct WeightCount {
  std::uint64_t parameters = 0;
  std::uint64_t active_parameters = 0;  ///< As in `ModelInfo`.
  std::uint64_t bytes = 0;              ///< Scales, column factors and norms included.
};

/// Whether a tensor counts for `ModelInfo::active_parameters`.
inline bool is_active(const TensorId& id, const ModelConfig& config) noexcept {
  return !id.part || (id.layer && *id.part < config.layers[*id.layer].experts.used);
}

/// Reads only formats and shapes, so it also serves the plan of a file.
WeightCount count_weights(const ModelImpl& model);

/// Throws unless the tensor, whose name is for messages, holds floats.
WeightFormat float_format(const std::string& name, const StoredTensor& tensor);

/// Throws for a model that does not predict tokens.
void require_language_model(const ModelImpl& model);

/// Writes one row of a matrix as floats.
using RowDecoder = std::function<void(std::size_t row, float* out)>;

/// The whole matrix in memory, as f32.
SharedBytes decode_rows(std::size_t rows, std::size_t columns, const RowDecoder& decode);

/// Each of these fills the members that come before `info`.
void load_folder(ModelImpl& model, const std::filesystem::path& folder, bool map);
void load_dw(ModelImpl& model, const SharedBytes& bytes, const std::filesystem::path& path = {});

/// For each of `ModelImpl::matrices`, how to read it and how the folder stores it.
struct FolderIndex {
  std::vector<RowDecoder> decoders;
  std::vector<GgufMatrix> blocks;
};

/// As `load_folder`, but copies no matrix into memory: one that no view describes has no data.
FolderIndex index_folder(ModelImpl& model, const std::filesystem::path& folder);

/// Throws where `Model::open` would fail on this folder or GGUF file, but decodes no matrix.
void check_float_source(const std::filesystem::path& path, const ModelOptions& options);

}  // namespace drywood
