// A Hugging Face folder as a float model.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <set>

#include "base/error.hpp"
#include "base/finite.hpp"
#include "codec/weights.hpp"
#include "format/file_diagnostics.hpp"
#include "format/safetensors.hpp"
#include "model/family.hpp"
#include "model/model_impl.hpp"
#include "tokenizer/tokenizer_tables.hpp"

namespace drywood {
namespace {

namespace fs = std::filesystem;

WeightFormat float_format(const std::string& name, const StoredTensor& tensor) {
  if (tensor.dtype == "F32") return WeightFormat::f32;
  if (tensor.dtype == "F16") return WeightFormat::f16;
  if (tensor.dtype == "BF16") return WeightFormat::bf16;
  fail(ErrorCode::unsupported, "{}: tensor {} has the type {}. Supported: F32, F16, BF16",
       tensor.file, quote(name), quote(tensor.dtype));
}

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

/// True for a layer's tensor, except for those of image towers and buffers that follow from the
/// config.
bool is_layer_weight(const std::string& name) {
  const std::string path = '.' + name;
  const auto has = [&](std::string_view part) { return path.find(part) != std::string::npos; };
  return (has(".layers.") || has(".h.")) && !has(".vision_tower.") && !has(".rotary_emb.") &&
         !path.ends_with(".attn.bias") && !path.ends_with(".attn.masked_bias");
}

/// Hands out tensors, and remembers which have been taken.
class FolderSource final : public WeightSource {
 public:
  FolderSource(ModelImpl& model, const Family& family, TensorMap tensors)
      : model_(model), family_(family), tensors_(std::move(tensors)) {
    for (const auto& [key, tensor] : tensors_) {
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
  void refuse_leftovers() const {
    for (const auto& [name, tensor] : tensors_) {
      if (taken_.contains(name)) continue;
      const bool dropped_bias =
          name.ends_with(".bias") && taken_.contains(name.substr(0, name.rfind('.')) + ".weight");
      if (!dropped_bias && !is_layer_weight(name)) continue;
      fail(ErrorCode::unsupported,
           "{}: tensor {} has no place in the model that config.json describes. Check that the "
           "config belongs to these weights",
           tensor.file, quote(name));
    }
  }

  Matrix matrix(const TensorId& id, std::size_t rows, std::size_t columns) override {
    TensorPlace place = family_.locate(id, model_.config);
    if (id.role == "embedding" && model_.config.tied_head) {
      // A checkpoint may keep a tied matrix under either of its two names.
      const TensorPlace head = family_.locate({{}, "head"}, model_.config);
      place.names.insert(place.names.end(), head.names.begin(), head.names.end());
    }
    const std::size_t all_rows = place.fused_rows != 0 ? place.fused_rows : rows;
    const auto& [name, tensor] = take(
        place, place.transposed ? std::vector{columns, all_rows} : std::vector{all_rows, columns});
    const std::span<const std::byte> bytes = tensor.data.bytes;
    const std::size_t row_bytes = bytes.size() / all_rows;
    NamedMatrix named{
        id, {.format = float_format(name, tensor), .rows = rows, .columns = columns}, tensor.data};
    if (place.transposed) {
      named.matrix.data = bytes.data() + place.first_row * (row_bytes / columns);
      named.matrix.column_stride = all_rows;
    } else {
      named.stored.bytes = bytes.subspan(place.first_row * row_bytes, rows * row_bytes);
      named.matrix.data = named.stored.bytes.data();
    }
    return model_.matrices.emplace_back(std::move(named)).matrix;
  }

  std::span<const float> vector(const TensorId& id, std::size_t size) override {
    const TensorPlace place = family_.locate(id, model_.config);
    const auto& [name, tensor] = take(place, {place.fused_rows != 0 ? place.fused_rows : size});
    const std::span<const std::byte> bytes = tensor.data.bytes;
    std::vector<float>& values = model_.converted.emplace_back(size);
    codec::decode_row({.format = float_format(name, tensor),
                       .rows = 1,
                       .columns = size,
                       .data = bytes.data() + place.first_row * (bytes.size() / tensor.shape[0])},
                      0, values.data());
    if (!all_finite(values)) {
      fail(ErrorCode::corrupt, "{}: tensor {} holds a value that is not finite", model_.name,
           quote(name));
    }
    if (family_.gains_less_one && !id.bias) {
      for (float& value : values) value += 1;
    }
    tensor.data.release(bytes);
    model_.vectors.push_back({id, values});
    return values;
  }

 private:
  const TensorMap::value_type* find(const TensorPlace& place) const {
    for (const std::string& name : place.names) {
      if (const auto found = tensors_.find(name); found != tensors_.end()) return &*found;
    }
    return nullptr;
  }

  const TensorMap::value_type& take(const TensorPlace& place,
                                    const std::vector<std::size_t>& shape) {
    const TensorMap::value_type* found = find(place);
    if (found == nullptr) {
      fail(ErrorCode::corrupt, "{}: config.json calls for tensor {}, but the weights lack it",
           model_.name, quote(place.names.front()));
    }
    const auto& [name, tensor] = *found;
    if (tensor.shape != shape) {
      fail(ErrorCode::corrupt, "{}: tensor {}: config.json calls for the shape {}, found {}",
           tensor.file, quote(name), shape_text(shape), shape_text(tensor.shape));
    }
    taken_.insert(name);
    return *found;
  }

  ModelImpl& model_;
  const Family& family_;
  TensorMap tensors_;
  std::set<std::string> taken_;
};

Json read_config_file(const fs::path& folder) {
  if (file_present(folder / "config.json")) return read_json_file(folder / "config.json");
  if (file_present(folder / "adapter_config.json")) {
    fail(ErrorCode::unsupported, "{}: this is a LoRA adapter. Merge it into its base model first",
         display(folder));
  }
  reject_wrong_folder(folder);
  reject_pickle_folder(folder);
  fail(ErrorCode::not_found, "{}: there is no config.json, so this is not a Hugging Face model",
       display(folder));
}

void reject_quantized_checkpoint(const JsonField& config) {
  for (const char* key : {"quantization_config", "quantization"}) {
    if (!config[key]) continue;
    fail(ErrorCode::unsupported,
         "{}: the model is already quantized ({}), which is not supported. Use the original "
         "checkpoint",
         config.where(), quote(config[key]["quant_method"].string_or(key)));
  }
}

std::optional<Token> tokenizer_eos(const ModelImpl& model) {
  for (const auto& [name, spelling] : model.chat.special_tokens) {
    if (name == "eos_token") return model.tokenizer->find(spelling);
  }
  return std::nullopt;
}

}  // namespace

ModelConfig read_model_config(const JsonField& config) {
  reject_quantized_checkpoint(config);
  reject_quantized_checkpoint(config["text_config"]);
  ModelConfig model = find_family(config).read_config(config);
  check_config(model, config.where());
  return model;
}

void load_folder(ModelImpl& model, const fs::path& folder, bool map) {
  const Json json = read_config_file(folder);
  const JsonField config(json, display(folder / "config.json"));
  model.config = read_model_config(config);
  FolderSource source(model, find_family(config), open_weight_files(folder, map));
  // Fine-tuning can train the head apart from the embeddings and still leave the config tied.
  model.config.tied_head = model.config.tied_head && !source.has_own_head();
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
}

}  // namespace drywood
