// What stands behind a `Model`, whether it came from a `.dw` file or a Hugging Face folder.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "base/hash.hpp"
#include "chat/chat_source.hpp"
#include "drywood/model.hpp"
#include "format/dw_file.hpp"
#include "model/generation_config.hpp"
#include "model/weights.hpp"

namespace drywood {

struct NamedMatrix {
  TensorId id;
  Matrix matrix;
  SharedBytes stored;  ///< With a column stride, these also hold the matrices fused with it.
};

struct NamedVector {
  TensorId id;
  std::span<const float> values;
};

struct detail::ModelImpl {
  std::string name;  ///< For messages.
  Description description;
  std::vector<NamedMatrix> matrices;
  std::vector<NamedVector> vectors;
  std::vector<std::vector<float>> converted;  ///< A folder's vectors, as f32.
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

/// Each fills all before `info`.
void load_folder(ModelImpl& model, const std::filesystem::path& folder, bool map);
void load_dw(ModelImpl& model, const SharedBytes& bytes, const std::filesystem::path& path = {});

}  // namespace drywood
