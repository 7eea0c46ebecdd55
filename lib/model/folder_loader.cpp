// A Hugging Face folder as a float model.
#include <algorithm>
#include <cmath>

#include "base/error.hpp"
#include "base/finite.hpp"
#include "codec/weights.hpp"
#include "format/mishap.hpp"
#include "model/checkpoint.hpp"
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

class FolderSource final : public WeightSource {
 public:
  FolderSource(ModelImpl& model, const Family& family, Checkpoint& checkpoint)
      : model_(model), family_(family), checkpoint_(checkpoint) {}

  Matrix matrix(const TensorId& id, std::size_t rows, std::size_t columns) override {
    TensorPlace place = family_.locate(id, model_.description);
    if (id.role == "embedding" && model_.description.tied_head) {
      // A checkpoint may keep a tied matrix under either of its two names.
      const TensorPlace head = family_.locate({{}, "head"}, model_.description);
      place.names.insert(place.names.end(), head.names.begin(), head.names.end());
    }
    const std::size_t all_rows = place.fused_rows != 0 ? place.fused_rows : rows;
    const auto& [name, tensor] = checkpoint_.take(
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
    const TensorPlace place = family_.locate(id, model_.description);
    const auto& [name, tensor] =
        checkpoint_.take(place, {place.fused_rows != 0 ? place.fused_rows : size});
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
  ModelImpl& model_;
  const Family& family_;
  Checkpoint& checkpoint_;
};

Json read_config(const fs::path& folder) {
  if (file_present(folder / "config.json")) return read_json_file(folder / "config.json");
  if (file_present(folder / "adapter_config.json")) {
    fail(ErrorCode::unsupported, "{}: this is a LoRA adapter. Merge it into its base model first",
         display(folder));
  }
  reject_folder_mishap(folder);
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

Description describe_config(const JsonField& config) {
  reject_quantized_checkpoint(config);
  reject_quantized_checkpoint(config["text_config"]);
  Description description = find_family(config).describe(config);
  check_description(description, config.where());
  return description;
}

void load_folder(ModelImpl& model, const fs::path& folder, bool map) {
  const Json json = read_config(folder);
  const JsonField config(json, display(folder / "config.json"));
  model.description = describe_config(config);
  const Family& family = find_family(config);

  Checkpoint checkpoint(open_weight_files(folder, map), model.name);
  Description& d = model.description;
  // Fine-tuning can train the head apart and leave the config as it was.
  d.tied_head = d.tied_head && !checkpoint.has_own(family.locate({{}, "head"}, d),
                                                   family.locate({{}, "embedding"}, d));
  FolderSource source(model, family, checkpoint);
  model.weights = load_weights(d, source);
  checkpoint.refuse_leftovers();
  const CompiledTokenizer tokenizer = compile_tokenizer(folder);
  model.tokenizer_tables = copy_bytes(tokenizer.tables);
  model.tokenizer = open_tokenizer(model.tokenizer_tables, model.name);
  model.chat = read_chat_source(folder);
  model.generation =
      read_folder_generation(folder, config, tokenizer_eos(model), {d.vocabulary, d.context});
  std::vector<std::string>& ignored = model.generation.ignored_settings;
  ignored.insert(ignored.end(), tokenizer.ignored_settings.begin(),
                 tokenizer.ignored_settings.end());
  if (file_present(folder / "adapter_config.json")) {
    ignored.emplace_back("adapter_config.json is ignored: the model runs without that adapter");
  }
}

}  // namespace drywood
