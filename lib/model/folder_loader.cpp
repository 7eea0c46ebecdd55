// A Hugging Face folder as a float model.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/error.hpp"
#include "base/exact_math.hpp"
#include "base/finite.hpp"
#include "format/file_diagnostics.hpp"
#include "model/family.hpp"
#include "model/model_impl.hpp"
#include "model/stored_rows.hpp"
#include "tokenizer/tokenizer_tables.hpp"

namespace drywood {
namespace {

namespace fs = std::filesystem;

/// Compares in steps, so that two mapped embeddings are never wholly in memory at once.
bool same_content(const SharedBytes& a, const SharedBytes& b) {
  constexpr std::size_t step = std::size_t{4} << 20;
  bool same = a.bytes.size() == b.bytes.size();
  for (std::size_t at = 0; same && at < a.bytes.size(); at += step) {
    const std::size_t size = std::min(step, a.bytes.size() - at);
    same = std::memcmp(a.bytes.data() + at, b.bytes.data() + at, size) == 0;
    a.release(a.bytes.subspan(at, size));
    b.release(b.bytes.subspan(at, size));
  }
  return same;
}

/// True for a layer's tensor, except for those of image and audio towers, of drafting heads, and
/// buffers that follow from the config.
bool is_layer_weight(const std::string& name) {
  const std::string path = '.' + name;
  const auto has = [&](std::string_view part) { return path.find(part) != std::string::npos; };
  return (has(".layers.") || has(".h.") || has(".encoder.layer.")) && !has(".vision_tower.") &&
         !has(".visual.") && !has(".audio_tower.") && !has(".mtp.") && !has(".rotary_emb.") &&
         !path.ends_with(".attn.bias") && !path.ends_with(".attn.masked_bias");
}

TensorPlace locate_stage(const TensorId& id, const ModelConfig& config) {
  if (!config.pooling) fail(ErrorCode::internal, "the model has no pooling stages");
  const PoolingStage& stage = config.pooling->stages[id.part.value_or(0)];
  return {{format_text("{}{}{}.{}", stage.folder, stage.folder.empty() ? "" : "/", stage.module,
                       id.bias ? "bias" : "weight")}};
}

/// The tensors of a dense stage have the name of its folder before their own.
TensorMap open_all_weights(const fs::path& folder, const ModelConfig& config, bool map) {
  TensorMap tensors = open_weight_files(folder, map);
  if (!config.pooling) return tensors;
  for (const PoolingStage& stage : config.pooling->stages) {
    if (stage.folder.empty()) continue;
    for (auto& [name, tensor] : open_weight_files(folder / stage.folder, map)) {
      tensors.emplace(format_text("{}/{}", stage.folder, name), std::move(tensor));
    }
  }
  return tensors;
}

/// Hands out tensors, and remembers which have been taken.
class FolderSource final : public WeightSource {
 public:
  /// With `copies`, a matrix that no view describes is decoded into memory.
  FolderSource(ModelImpl& model, const Family& family, Checkpoint checkpoint, bool copies)
      : model_(model), family_(family), checkpoint_(std::move(checkpoint)), copies_(copies) {
    for (const auto& [key, tensor] : checkpoint_.tensors) {
      if (!key.ends_with(".qweight") && !key.ends_with(".qzeros") && !key.ends_with(".g_idx")) {
        continue;
      }
      fail(ErrorCode::unsupported,
           "{}: tensor {} is already quantized (GPTQ or AWQ), which is not supported. Use the "
           "original checkpoint or a GGUF file",
           tensor.file, quote(key));
    }
  }

  /// Whether the folder has both an embedding and a head, and they differ.
  bool has_own_head() const {
    const TensorMap::value_type* head = find(family_.locate({{}, "head"}, model_.config));
    const TensorMap::value_type* table = find(family_.locate({{}, "embedding"}, model_.config));
    return head != nullptr && table != nullptr &&
           (head->second.dtype != table->second.dtype ||
            !same_content(head->second.data, table->second.data));
  }

  /// Without one of its tensors, the model would silently differ from the one in the folder.
  void refuse_leftovers() {
    take_unused_kv();
    for (const auto& [name, tensor] : checkpoint_.tensors) {
      if (checkpoint_.taken.contains(name)) continue;
      const bool dropped_bias =
          name.ends_with(".bias") &&
          checkpoint_.taken.contains(name.substr(0, name.rfind('.')) + ".weight");
      if (!dropped_bias && !is_layer_weight(name)) continue;
      fail(ErrorCode::unsupported,
           "{}: tensor {} has no place in the model that config.json describes. Check that the "
           "config belongs to these weights",
           tensor.file, quote(name));
    }
  }

  Matrix matrix(const TensorId& id, std::size_t rows, std::size_t columns) override {
    const StoredRows source = take(id, locate(id), rows, columns);
    NamedMatrix named{id, source.view(), source.stored()};
    if (!copies_) {
      index.decoders.emplace_back(source);
      index.blocks.push_back(source.blocks());
    } else if (named.matrix.data == nullptr) {
      named.stored = decode_rows(rows, columns, source);
      named.matrix.data = named.stored.bytes.data();
      source.stored().release(source.stored().bytes);
    }
    return model_.matrices.emplace_back(std::move(named)).matrix;
  }

  std::span<const float> vector(const TensorId& id, std::size_t rows,
                                std::size_t columns) override {
    const TensorPlace place = locate(id);
    const StoredRows source = take(id, place, rows, columns);
    std::vector<float>& values = model_.converted.emplace_back(rows * columns);
    for (std::size_t row = 0; row < rows; ++row) source(row, &values[row * columns]);
    for (float& value : values) {
      if (place.transform == TensorPlace::Transform::plus_one) value += 1;
      if (place.transform == TensorPlace::Transform::negated_exp && std::isfinite(value)) {
        value = static_cast<float>(-exact::exp(std::min(value, 80.0F)));
      }
    }
    if (!all_finite(values)) {
      fail(ErrorCode::corrupt, "{}: tensor {} holds a value that is not finite", model_.name,
           quote(find(place)->first));
    }
    source.stored().release(source.stored().bytes);
    model_.vectors.push_back({id, values});
    return values;
  }

  FolderIndex index;  ///< Filled only without `copies`.

 private:
  const TensorMap::value_type* find(const TensorPlace& place) const {
    for (const std::string& name : place.names) {
      for (const std::string& spelling : {name, name + std::string(mxfp4_codes_suffix)}) {
        const auto found = checkpoint_.tensors.find(spelling);
        if (found != checkpoint_.tensors.end()) return &*found;
      }
    }
    return nullptr;
  }

  /// The first of a tensor's places that the checkpoint has.
  TensorPlace locate(const TensorId& id) const {
    TensorPlace place =
        id.role == "stages" ? locate_stage(id, model_.config) : family_.locate(id, model_.config);
    if (id.role == "embedding" && model_.config.tied_head) {
      // A checkpoint may keep a tied matrix under either of its two names.
      place.otherwise.push_back(family_.locate({{}, "head"}, model_.config));
    }
    if (find(place) != nullptr) return place;
    for (const TensorPlace& other : place.otherwise) {
      if (find(other) != nullptr) return other;
    }
    fail(ErrorCode::corrupt, "{}: config.json calls for tensor {}, but the weights lack it",
         model_.name, quote(place.names.front()));
  }

  StoredRows take(const TensorId& id, const TensorPlace& place, std::size_t rows,
                  std::size_t columns) {
    return {checkpoint_, find(place)->first, place, id.part.value_or(0), rows, columns};
  }

  /// Checkpoints may keep projections for the layers that share another's keys and values.
  void take_unused_kv() {
    for (std::size_t layer = 0; layer < model_.config.layers.size(); ++layer) {
      if (model_.config.layers[layer].attention.shared_kv == 0) continue;
      for (const char* role : {"key", "value", "key_norm"}) {
        if (const auto* found = find(family_.locate({layer, role}, model_.config))) {
          checkpoint_.taken.insert(found->first);
        }
      }
    }
  }

  ModelImpl& model_;
  const Family& family_;
  Checkpoint checkpoint_;
  bool copies_;
};

Json read_config_file(const fs::path& folder) {
  if (file_present(folder / "config.json")) return read_json_file(folder / "config.json");
  if (file_present(folder / "adapter_config.json")) {
    fail(ErrorCode::unsupported,
         "{}: this is a LoRA adapter. Name its base model, and give this folder as the adapter "
         "(--lora)",
         display(folder));
  }
  reject_wrong_folder(folder);
  reject_pickle_folder(folder);
  fail(ErrorCode::not_found, "{}: there is no config.json, so this is not a Hugging Face model",
       display(folder));
}

std::optional<Token> tokenizer_eos(const ModelImpl& model) {
  for (const auto& [name, spelling] : model.chat.special_tokens) {
    if (name == "eos_token") return model.tokenizer->find(spelling);
  }
  return std::nullopt;
}

std::array<std::size_t, 2> read_fp8_block(const JsonField& config) {
  const JsonField own = config["quantization_config"];
  const JsonField block =
      (own ? own : config["text_config"]["quantization_config"])["weight_block_size"];
  if (!block) return {};
  const std::vector<JsonField> sides = counted_items(block, 2);
  return {sides[0].integer(1, max_ffn), sides[1].integer(1, max_ffn)};
}

FolderIndex read_folder(ModelImpl& model, const fs::path& folder, bool map, bool copies) {
  const Json json = read_config_file(folder);
  const JsonField config(json, display(folder / "config.json"));
  model.config = read_model_config(config);
  model.config.pooling = read_pooling(folder, config, model.config);
  FolderSource source(model, find_family(config),
                      {open_all_weights(folder, model.config, map), read_fp8_block(config)},
                      copies);
  // Fine-tuning can train the head apart from the embeddings and still leave the config tied.
  model.config.tied_head =
      !model.config.generates() || (model.config.tied_head && !source.has_own_head());
  model.weights = load_weights(model.config, source);
  source.refuse_leftovers();
  const CompiledTokenizer tokenizer = compile_tokenizer(folder);
  model.tokenizer_tables = copy_bytes(tokenizer.tables);
  model.tokenizer = open_tokenizer(model.tokenizer_tables, model.name);
  model.chat = read_chat_source(folder);
  model.generation = read_folder_generation(folder, config, tokenizer_eos(model),
                                            {model.config.vocabulary, model.config.context});
  std::vector<std::string>& ignored = model.generation.ignored_settings;
  ignored.insert(ignored.end(), tokenizer.ignored_settings.begin(),
                 tokenizer.ignored_settings.end());
  if (file_present(folder / "adapter_config.json")) {
    ignored.emplace_back("adapter_config.json is ignored: the model runs without that adapter");
  }
  return std::move(source.index);
}

}  // namespace

WeightFormat float_format(const std::string& name, const StoredTensor& tensor) {
  if (tensor.dtype == "F32") return WeightFormat::f32;
  if (tensor.dtype == "F16") return WeightFormat::f16;
  if (tensor.dtype == "BF16") return WeightFormat::bf16;
  fail(ErrorCode::unsupported, "{}: tensor {} has the type {}. Supported: F32, F16, BF16",
       tensor.file, quote(name), quote(tensor.dtype));
}

void load_folder(ModelImpl& model, const fs::path& folder, bool map) {
  read_folder(model, folder, map, true);
}

FolderIndex index_folder(ModelImpl& model, const fs::path& folder) {
  return read_folder(model, folder, true, false);
}

}  // namespace drywood
