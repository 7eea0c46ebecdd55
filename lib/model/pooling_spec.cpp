#include "model/pooling_spec.hpp"

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "base/file.hpp"
#include "model/model_config.hpp"

namespace drywood {
namespace {

using StageKind = PoolingStage::Kind;

constexpr std::size_t max_stages = 8;

// In the order of their enums. The first are the names that sentence-transformers uses.
constexpr std::array<std::string_view, 6> pooling_names{
    "cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"};
constexpr std::array<std::string_view, 4> stage_names{"linear", "tanh", "sigmoid", "normalize"};

/// The last part of a dotted Python name. The parts before it differ between releases.
std::string class_name(const std::string& path) { return path.substr(path.rfind('.') + 1); }

std::vector<Pooling> read_modes(const JsonField& field) {
  std::vector<Pooling> modes;
  for (const JsonField& name : field.is<std::string>() ? std::vector{field} : field.items()) {
    if (!name) name.expected("a pooling mode");
    read_name(name, pooling_names, modes.emplace_back());
  }
  if (modes.empty() || modes.size() > pooling_names.size()) field.expected("1 to 6 pooling modes");
  return modes;
}

void read_pooling_module(const JsonField& config, PoolingSpec& spec) {
  spec.skips_prompt = !config["include_prompt"].boolean_or(true);
  if (config["pooling_mode"]) {
    spec.modes = read_modes(config["pooling_mode"]);
    return;
  }
  constexpr std::array flags{"cls_token",           "max_tokens",
                             "mean_tokens",         "mean_sqrt_len_tokens",
                             "weightedmean_tokens", "lasttoken"};
  for (std::size_t i = 0; i < flags.size(); ++i) {
    if (config[format_text("pooling_mode_{}", flags[i])].boolean_or(false)) {
      spec.modes.push_back(static_cast<Pooling>(i));
    }
  }
  if (spec.modes.empty()) spec.modes.push_back(Pooling::mean);
}

StageKind read_stage_activation(const JsonField& field, StageKind fallback) {
  if (!field) return fallback;
  const std::string name = class_name(field.string());
  if (name == "Identity") return StageKind::linear;
  if (name == "Tanh") return StageKind::tanh;
  if (name == "Sigmoid") return StageKind::sigmoid;
  fail(ErrorCode::unsupported,
       "{}: the activation {} is not supported. Supported: Identity, Tanh, Sigmoid", field.where(),
       quote(name));
}

PoolingStage read_dense_module(const JsonField& config, const std::string& folder) {
  for (const char* key : {"module_input_name", "module_output_name"}) {
    if (config[key].string_or("sentence_embedding") == "sentence_embedding") continue;
    fail(ErrorCode::unsupported, "{}: only a dense stage on the pooled vector is supported",
         config[key].where());
  }
  if (const JsonField residual = config["use_residual"]; residual.boolean_or(false)) {
    fail(ErrorCode::unsupported, "{}: a residual dense stage is not supported", residual.where());
  }
  return {read_stage_activation(config["activation_function"], StageKind::tanh),
          config["out_features"].integer(1, max_hidden), config["bias"].boolean_or(true), folder,
          "linear"};
}

/// The stages must come in the one order that we compute: the model, pooling, and then the rest.
void read_modules(const std::filesystem::path& folder, const JsonField& modules,
                  PoolingSpec& spec) {
  const std::vector<JsonField> listed = modules.items();
  if (listed.size() > max_stages) modules.expected(format_text("at most {} modules", max_stages));
  for (std::size_t i = 0; i < listed.size(); ++i) {
    const std::string type = class_name(listed[i]["type"].string());
    const std::string path = listed[i]["path"].string_or("");
    const auto with_config = [&](const auto& read) {
      if (path.empty() || path.starts_with('.') || path.find_first_of("/\\:") != path.npos) {
        listed[i]["path"].expected("the name of a folder beside it");
      }
      const std::filesystem::path file = folder / path / "config.json";
      const Json json = read_json_file(file);
      read(JsonField(json, display(file)));
    };
    if (i == 0 && type == "Transformer" && path.empty()) continue;
    if (i == 1 && type == "Pooling") {
      with_config([&](const JsonField& config) { read_pooling_module(config, spec); });
    } else if (i > 1 && type == "Dense") {
      with_config(
          [&](const JsonField& config) { spec.stages.push_back(read_dense_module(config, path)); });
    } else if (i > 1 && type == "Normalize") {
      spec.stages.emplace_back();
    } else {
      fail(ErrorCode::unsupported,
           "{}: the module {} is not supported there. Supported: Transformer, Pooling, and then "
           "any of Dense and Normalize",
           listed[i].where(), quote(type));
    }
  }
}

/// A cross-encoder is a classifier with one label, on the first token.
void read_classifier(const JsonField& config, const JsonField& settings, const ModelConfig& model,
                     PoolingSpec& spec) {
  const std::size_t labels = config["id2label"] ? config["id2label"].object().size()
                                                : size_or(config["num_labels"], max_hidden, 2);
  if (labels != 1) {
    fail(ErrorCode::unsupported, "{}: a reranker has one label, but this classifier has {}",
         config.where(), labels);
  }
  StageKind last = StageKind::sigmoid;
  for (const JsonField& field :
       {config["sbert_ce_default_activation_function"],
        config["sentence_transformers"]["activation_fn"], settings["activation_fn"]}) {
    last = read_stage_activation(field, last);
  }
  const bool bert = model.family == "bert";
  spec.scores_pairs = true;
  spec.modes = {Pooling::first};
  spec.stages = {
      {StageKind::tanh, model.hidden, true, "", bert ? "bert.pooler.dense" : "classifier.dense"},
      {last, 1, true, "", bert ? "classifier" : "classifier.out_proj"}};
}

std::size_t read_length_limit(const std::filesystem::path& folder, std::size_t context) {
  for (const auto& [file, key] : {std::pair("sentence_bert_config.json", "max_seq_length"),
                                  std::pair("tokenizer_config.json", "model_max_length")}) {
    const Json json = read_json_if_present(folder / file);
    const JsonField field = JsonField(json, display(folder / file))[key];
    if (!field) continue;
    // Tokenizers without a limit state 1e30.
    return field.number() < static_cast<double>(context) ? field.integer(1, context) : context;
  }
  return context;
}

/// These change what sentence-transformers gives the model, or what it makes of the result.
void refuse_other_settings(const std::filesystem::path& folder, const JsonField& settings) {
  const auto refuse = [](const JsonField& field,
                         std::string_view remedy = "Remove it to run without it") {
    if (!field || (field.is<Json::Object>() && field.object().empty())) return;
    fail(ErrorCode::unsupported, "{}: this setting is not supported. {}", field.where(), remedy);
  };
  refuse(settings["truncate_dim"], "Remove it, and ask for that many dimensions");
  const std::filesystem::path file = folder / "sentence_bert_config.json";
  const Json json = read_json_if_present(file);
  const JsonField own(json, display(file));
  refuse(own["modality_config"]["message"], "It would pass each text through a chat template");
  for (const char* key :
       {"processing_kwargs", "query_length", "document_length", "query_expansion"})
    refuse(own[key]);
  constexpr std::array<std::string_view, 6> harmless{"trust_remote_code", "padding_side",
                                                     "use_fast",          "dtype",
                                                     "torch_dtype",       "attn_implementation"};
  for (const char* key : {"model_args", "tokenizer_args", "config_args", "model_kwargs",
                          "processor_kwargs", "config_kwargs"}) {
    if (!own[key]) continue;
    for (const auto& [name, value] : own[key].members()) {
      if (std::ranges::count(harmless, name) == 0) refuse(value);
    }
  }
}

void read_prompts(const JsonField& field, PoolingSpec& spec) {
  if (!field) return;
  for (const auto& [name, text] : field.members()) {
    spec.prompts.emplace_back(name, text.string());
  }
}

}  // namespace

std::size_t PoolingSpec::dimensions(std::size_t hidden) const noexcept {
  std::size_t size = modes.size() * hidden;
  for (const PoolingStage& stage : stages) size = stage.outputs != 0 ? stage.outputs : size;
  return size;
}

std::optional<PoolingSpec> read_pooling(const std::filesystem::path& folder,
                                        const JsonField& config, const ModelConfig& model) {
  const Json modules_json = read_json_if_present(folder / "modules.json");
  const JsonField modules(modules_json, display(folder / "modules.json"));
  const bool is_encoder = model.layers[0].residual.normalizes_stream;
  if (!modules && !is_encoder) return std::nullopt;
  const std::filesystem::path file = folder / "config_sentence_transformers.json";
  const Json settings_json = read_json_if_present(file);
  const JsonField settings(settings_json, display(file));

  PoolingSpec spec;
  const std::vector<std::string> classes = config["architectures"].strings_or_none();
  const bool cross = settings["model_type"].string_or("") == "CrossEncoder";
  if (is_encoder && (cross || !modules) && !classes.empty() &&
      classes[0].ends_with("ForSequenceClassification")) {
    read_classifier(config, settings, model, spec);
  } else if (modules && !cross) {
    // A decoder that is published as a cross-encoder stays a language model: it scores by logits.
    read_modules(folder, modules, spec);
  }
  if (spec.modes.empty()) return std::nullopt;
  refuse_other_settings(folder, settings);
  spec.max_tokens = read_length_limit(folder, model.context);
  const Json tokenizer = read_json_if_present(folder / "tokenizer_config.json");
  spec.cuts_start =
      JsonField(tokenizer, "tokenizer_config.json")["truncation_side"].string_or("") == "left";
  read_prompts(settings["prompts"], spec);
  if (const JsonField name = settings["default_prompt_name"]) {
    const JsonField prompt = settings["prompts"][name.string()];
    if (!prompt.present()) name.expected("the name of one of the prompts");
    spec.default_prompt = prompt.string_or("");
  }
  return spec;
}

Json pooling_to_json(const PoolingSpec& spec) {
  const auto mode = [](Pooling value) { return pooling_names[static_cast<std::size_t>(value)]; };
  const auto stage = [](const PoolingStage& value) {
    return Json::Object{{"kind", stage_names[static_cast<std::size_t>(value.kind)]},
                        {"outputs", value.outputs},
                        {"bias", value.bias}};
  };
  return Json::Object{{"modes", array_to_json(spec.modes, mode)},
                      {"skips_prompt", spec.skips_prompt},
                      {"stages", array_to_json(spec.stages, stage)},
                      {"scores_pairs", spec.scores_pairs},
                      {"max_tokens", spec.max_tokens},
                      {"cuts_start", spec.cuts_start},
                      {"prompts", Json::Object(spec.prompts.begin(), spec.prompts.end())},
                      {"default_prompt", spec.default_prompt}};
}

PoolingSpec pooling_from_json(const JsonField& field) {
  PoolingSpec spec;
  spec.modes = read_modes(field["modes"]);
  spec.skips_prompt = field["skips_prompt"].boolean();
  if (field["stages"].array().size() > max_stages) field["stages"].expected("fewer stages");
  for (const JsonField& item : field["stages"].items()) {
    PoolingStage& stage = spec.stages.emplace_back();
    read_name(item["kind"], stage_names, stage.kind);
    if (stage.kind == StageKind::normalize) continue;
    stage.outputs = item["outputs"].integer(1, max_hidden);
    stage.bias = item["bias"].boolean();
  }
  spec.scores_pairs = field["scores_pairs"].boolean();
  if (spec.scores_pairs && spec.dimensions(0) != 1) field["stages"].expected("one score");
  spec.max_tokens = field["max_tokens"].integer(1, max_context);
  spec.cuts_start = field["cuts_start"].boolean_or(false);
  read_prompts(field["prompts"], spec);
  spec.default_prompt = field["default_prompt"].string();
  refuse_unknown_keys(field, pooling_to_json(spec));
  return spec;
}

}  // namespace drywood
