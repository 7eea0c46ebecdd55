#include "model/peft_folder.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/error.hpp"
#include "codec/weights.hpp"
#include "format/file_diagnostics.hpp"
#include "format/safetensors.hpp"
#include "model/adapter_impl.hpp"
#include "tokenizer/split_pattern.hpp"

namespace drywood {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view merge_remedy =
    "Merge the adapter with PEFT's merge_and_unload, and use the merged model";

/// Whether a setting is on, as Python would see it.
bool is_set(const JsonField& field) {
  if (field.is<bool>()) return field.boolean();
  if (field.is<Json::Array>()) return !field.array().empty();
  if (field.is<Json::Object>()) return !field.object().empty();
  return static_cast<bool>(field);
}

/// Each of these would make B A x the wrong update, or only a part of it.
void refuse_variants(const JsonField& config) {
  const auto refuse = [&](const char* key, std::string_view why = "") {
    fail(ErrorCode::unsupported, "{}: {} is not supported{}. {}", config[key].where(),
         quote(config[key].is<std::string>() ? config[key].string() : key), why, merge_remedy);
  };
  if (config["peft_type"].string_or("LORA") != "LORA") refuse("peft_type", ", only LORA");
  if (config["bias"].string_or("none") != "none") refuse("bias");
  for (const char* key :
       {"use_dora", "lora_bias", "modules_to_save", "trainable_token_indices", "target_parameters",
        "layer_replication", "alora_invocation_tokens", "use_qalora", "use_bdlora", "arrow_config",
        "kasa_config", "loftq_config"}) {
    if (is_set(config[key])) refuse(key);
  }
  if (!config["init_lora_weights"].is<std::string>()) return;
  for (const char* harmless : {"gaussian", "eva", "orthogonal", "mica", "nora"}) {
    if (config["init_lora_weights"].string() == harmless) return;
  }
  refuse("init_lora_weights", ", since it may change the base model's weights too");
}

/// The factor on B A for each module.
class ScaleRule {
 public:
  explicit ScaleRule(const JsonField& config)
      : alpha_(config["lora_alpha"] ? config["lora_alpha"].number(-1e9, 1e9) : 8),
        by_root_(config["use_rslora"].boolean_or(false)) {
    if (!config["alpha_pattern"]) return;
    for (const auto& [key, alpha] : config["alpha_pattern"].members()) {
      patterns_.emplace_back(SplitPattern(format_text(R"(^(?:.*\.)?(?:{})$)", key), alpha.where()),
                             alpha.number(-1e9, 1e9));
    }
  }

  /// The rank comes from the tensors, so `r` and `rank_pattern` need no reading.
  float operator()(const std::string& module, std::size_t rank) {
    const auto first = std::ranges::find_if(patterns_, [&](const auto& pattern) {
      return pattern.first.find(module, 0, scratch_).has_value();
    });
    const double alpha = first != patterns_.end() ? first->second : alpha_;
    const auto size = static_cast<double>(rank);
    return static_cast<float>(alpha / (by_root_ ? std::sqrt(size) : size));
  }

 private:
  double alpha_;
  bool by_root_;
  std::vector<std::pair<SplitPattern, double>> patterns_;
  SplitPattern::Scratch scratch_;
};

/// The tensors of an adapter, by the paths of their modules, and what is wrong with them.
class StoredModules {
 public:
  StoredModules(const TensorMap& tensors, const JsonField& config, std::string name)
      : name_(std::move(name)), scale_(config) {
    if (const JsonField base = config["base_model_name_or_path"]; base.is<std::string>()) {
      if (!base.string().empty()) made_for_ = ", " + quote(base.string());
    }
    if (config["target_modules"].is<Json::Array>() && !is_set(config["layers_to_transform"]) &&
        !is_set(config["exclude_modules"])) {
      in_every_layer_ = config["target_modules"].strings_or_none();
    }
    for (const auto& [key, tensor] : tensors) add(key, tensor);
  }

  /// Fills in the target from the first of its names that the adapter has, if any.
  bool take(LoraTarget& target) {
    const auto entry = find(target.place);
    if (entry == modules_.end()) return false;
    auto& [path, module] = *entry;
    if (module.a == nullptr || module.b == nullptr) {
      fail(ErrorCode::corrupt, "{}: {} has no lora_{}", name_, quote(path), module.a ? 'B' : 'A');
    }
    target.a = view(path, *module.a);
    target.b = view(path, *module.b);
    const std::size_t rank = target.a.rows;
    const std::size_t rows = target.place.fused_rows != 0 ? target.place.fused_rows : target.rows;
    if (target.b.columns != rank) {
      fail(ErrorCode::corrupt, "{}: {}: lora_A has the rank {}, but lora_B has {}", name_,
           quote(path), rank, target.b.columns);
    }
    if (target.a.columns != target.columns || target.b.rows != rows) {
      mismatch(format_text("{} is {} in the adapter, but {} in the model", quote(path),
                           shape_text({target.b.rows, target.a.columns}),
                           shape_text({rows, target.columns})));
    }
    target.module = path;
    target.scale = scale_(path, rank);
    return module.taken = true;
  }

  /// For a module that a checkpoint may have, but that has no effect.
  void pass_over(const TensorPlace& place) {
    if (const auto entry = find(place); entry != modules_.end()) entry->second.taken = true;
  }

  /// PEFT adapts every module that `target_modules` names, so a gap means a base of fewer layers.
  void check_untargeted(const TensorPlace& place) const {
    const std::string path = '.' + path_of(place.names.front());
    for (const std::string& target : in_every_layer_) {
      if (!path.ends_with('.' + target)) continue;
      mismatch(format_text("it targets {}, but has nothing for the model's {}", quote(target),
                           quote(path.substr(1))));
    }
  }

  void refuse_leftovers() const {
    for (const auto& [path, module] : modules_) {
      if (module.taken) continue;
      refuse_by_kind(path);
      mismatch(format_text("the model has no matrix {}", quote(path)));
    }
  }

 private:
  struct Module {
    const StoredTensor* a = nullptr;
    const StoredTensor* b = nullptr;
    bool taken = false;
  };
  using Modules = std::map<std::string, Module, std::less<>>;

  static std::string path_of(const std::string& weight) {
    return weight.substr(0, weight.rfind('.'));
  }
  static bool has_part(std::string_view path, std::initializer_list<std::string_view> parts) {
    const std::string whole = format_text(".{}.", path);
    return std::ranges::any_of(parts, [&](std::string_view part) {
      return whole.find(format_text(".{}.", part)) != std::string::npos;
    });
  }

  void add(std::string_view key, const StoredTensor& tensor) {
    constexpr std::string_view prefix = "base_model.model.";
    if (key.starts_with(prefix)) key.remove_prefix(prefix.size());
    // The model runs without its towers for images and audio, and so does the adapter.
    if (has_part(key, {"vision_tower", "visual", "audio_tower", "multi_modal_projector",
                       "embed_vision", "embed_audio", "mtp"})) {
      return;
    }
    // A plain state dict has the adapter's name in its keys too, as in "lora_A.default.weight".
    const std::size_t at = key.rfind(".lora_");
    const std::string_view part = at != std::string_view::npos ? key.substr(at, 8) : "";
    if ((part == ".lora_A." || part == ".lora_B.") && key.ends_with(".weight")) {
      Module& module = modules_[std::string(key.substr(0, at))];
      const StoredTensor*& slot = part == ".lora_A." ? module.a : module.b;
      if (std::exchange(slot, &tensor) == nullptr) return;
      fail(ErrorCode::corrupt, "{}: tensor {} is there twice; save one adapter", name_, quote(key));
    }
    refuse_by_kind(key);
    fail(ErrorCode::unsupported, "{}: tensor {} is not a lora_A or lora_B weight. {}", name_,
         quote(key), merge_remedy);
  }

  void refuse_by_kind(std::string_view path) const {
    const char* kind = nullptr;
    if (has_part(path, {"lm_head"})) kind = "the output head";
    if (has_part(path, {"embed_tokens", "embed_tokens_per_layer", "wte", "wpe"}))
      kind = "embeddings";
    if (has_part(path, {"experts", "block_sparse_moe"})) kind = "experts";
    if (has_part(path, {"router", "gate"})) kind = "routers";
    if (has_part(path, {"conv1d", "conv.conv"})) kind = "convolutions";
    if (kind == nullptr) return;
    fail(ErrorCode::unsupported, "{}: {}: adapters on {} are not supported. {}", name_, quote(path),
         kind, merge_remedy);
  }

  Modules::iterator find(const TensorPlace& place) {
    for (const std::string& name : place.names) {
      if (const auto entry = modules_.find(path_of(name)); entry != modules_.end()) return entry;
    }
    return modules_.end();
  }

  Matrix view(const std::string& path, const StoredTensor& tensor) const {
    if (tensor.shape.size() != 2 || tensor.data.bytes.empty()) {
      fail(ErrorCode::corrupt, "{}: {}: expected a matrix, found the shape {}", name_, quote(path),
           shape_text(tensor.shape));
    }
    return {float_format(path, tensor), tensor.shape[0], tensor.shape[1], tensor.data.bytes.data()};
  }

  // A base's name is only a hint: it is often a local path or a mirror, and models keep no name.
  [[noreturn]] void mismatch(const std::string& problem) const {
    fail(
        ErrorCode::invalid_argument,
        "{}: the adapter is for another model: {}. Use the base that it was trained on{}, unpruned",
        name_, problem, made_for_);
  }

  std::string name_;
  std::string made_for_;
  ScaleRule scale_;
  std::vector<std::string> in_every_layer_;
  Modules modules_;
};

/// Every tensor of the model that an adapter may change.
std::vector<LoraTarget> possible_targets(const ModelImpl& model) {
  std::vector<LoraTarget> targets;
  const std::size_t hidden = model.config.hidden;
  for (std::size_t layer = 0; layer < model.weights.layers.size(); ++layer) {
    const LayerWeights& weights = model.weights.layers[layer];
    for (const auto& [role, member] : adapted_matrices) {
      const Matrix& matrix = weights.*member;
      if (matrix.rows != 0) targets.push_back({{layer, role}, matrix.rows, matrix.columns});
    }
    for (const auto& [role, member] : adapted_dense) {
      const std::size_t size = (weights.*member).values.size();
      if (size != 0) targets.push_back({{layer, role}, size / hidden, hidden});
    }
  }
  return targets;
}

SharedBytes load_adapter_weights(const fs::path& folder) {
  const fs::path path = folder / "adapter_model.safetensors";
  if (!file_present(path) && file_present(folder / "adapter_model.bin")) {
    fail(ErrorCode::unsupported,
         "{}: adapter_model.bin is a pickle, which is not read. Load the adapter with PEFT and "
         "save it again, as safetensors",
         display(folder));
  }
  return load_file(path, true);
}

/// With `RecurrentSpec::tiled_heads`, our value heads are in another order than the checkpoint's.
/// Returns the checkpoint's index for ours, where each head has `size` of them from `first` on.
std::size_t untiled(const RecurrentSpec& spec, std::size_t index, std::size_t size,
                    std::size_t first = 0) noexcept {
  if (index < first) return index;
  const std::size_t head = (index - first) / size;
  const std::size_t stored =
      head % spec.key_heads * (spec.value_heads / spec.key_heads) + head / spec.key_heads;
  return first + stored * size + (index - first) % size;
}

}  // namespace

void LoraFactors::add_to_row(std::size_t row, float* weights) const noexcept {
  for (std::size_t k = 0; k < rank; ++k) {
    const float factor = b[row * rank + k];
    const float* from = &a[k * columns];
    for (std::size_t c = 0; c < columns; ++c) weights[c] += factor * from[c];
  }
}

PeftFolder::PeftFolder(const ModelImpl& model, const fs::path& folder)
    : config_(model.config), name_(display(folder)) {
  if (!file_present(folder / "adapter_config.json")) {
    fail(ErrorCode::not_found,
         "{}: there is no adapter_config.json. Name the folder that PEFT's save_pretrained wrote",
         name_);
  }
  const Json json = read_json_file(folder / "adapter_config.json");
  const JsonField config(json, display(folder / "adapter_config.json"));
  refuse_variants(config);
  const std::vector<const Family*> families = families_of(config_);
  if (families.empty()) {
    fail(ErrorCode::unsupported, "{}: adapters are not supported for the family {}", name_,
         quote(config_.family));
  }
  file_ = load_adapter_weights(folder);
  const Safetensors stored =
      parse_safetensors(file_, display(folder / "adapter_model.safetensors"));
  StoredModules modules(stored.tensors, config, name_);
  std::vector<TensorPlace> untargeted;
  for (LoraTarget& target : possible_targets(model)) {
    const bool taken = std::ranges::any_of(families, [&](const Family* family) {
      target.place = family->locate(target.id, config_);
      return modules.take(target);
    });
    if (taken) targets_.push_back(target);
    if (!taken) untargeted.push_back(target.place);
    if (target.id.role != "query" || config_.layers[*target.id.layer].attention.shared_kv == 0)
      continue;
    for (const char* role : {"key", "value"}) {
      modules.pass_over(families[0]->locate({target.id.layer, role}, config_));
    }
  }
  modules.refuse_leftovers();
  if (targets_.empty()) fail(ErrorCode::corrupt, "{}: it has no weights for the text model", name_);
  for (const TensorPlace& place : untargeted) modules.check_untargeted(place);
}

LoraFactors PeftFolder::read(const LoraTarget& target) const {
  const std::size_t rank = target.a.rows;
  LoraFactors factors{rank, target.columns, std::vector<float>(rank * target.columns),
                      std::vector<float>(target.rows * rank)};
  const RecurrentSpec& spec = config_.layers[target.id.layer.value_or(0)].recurrent;
  const std::string_view tiled_role = spec.tiled_heads ? target.id.role : "";
  std::vector<float> stored(target.columns);
  for (std::size_t k = 0; k < rank; ++k) {
    float* row = &factors.a[k * target.columns];
    codec::decode_row(target.a, k, tiled_role == "output" ? stored.data() : row);
    for (std::size_t c = 0; tiled_role == "output" && c < target.columns; ++c) {
      row[c] = stored[untiled(spec, c, spec.value_size)];
    }
  }
  for (std::size_t row = 0; row < target.rows; ++row) {
    std::size_t own = row;
    if (tiled_role == "mixer_in") own = untiled(spec, row, spec.value_size, 2 * spec.key_width());
    if (tiled_role == "mixer_gate") own = untiled(spec, row, spec.value_size);
    if (tiled_role == "step" || tiled_role == "strength") own = untiled(spec, row, 1);
    codec::decode_row(target.b, target.place.stored_row(own), &factors.b[row * rank]);
  }
  for (float& value : factors.b) value *= target.scale;
  // The bound is far above any real weight, and keeps the products of the two finite.
  int unusable = 0;
  for (const std::vector<float>* values : {&factors.a, &factors.b}) {
    for (const float value : *values) unusable |= std::abs(value) < 1e12F ? 0 : 1;
  }
  if (unusable != 0) {
    fail(ErrorCode::corrupt, "{}: {} holds a weight that is not finite, or above 1e12", name_,
         quote(target.module));
  }
  return factors;
}

std::string PeftFolder::fingerprint() const {
  std::string text = to_hex(hash128(file_.bytes));
  for (const LoraTarget& target : targets_) text += format_text(" {}", target.scale);
  return to_hex(hash128(text_bytes(text)));
}

}  // namespace drywood
