#include <cmath>
#include <functional>

#include "base/access.hpp"
#include "base/exact_math.hpp"
#include "codec/weights.hpp"
#include "drywood/quantizer.hpp"
#include "gguf/imports.hpp"
#include "gguf/tiny_gguf.hpp"
#include "model/gguf_model.hpp"
#include "support/files.hpp"
#include "support/forward.hpp"
#include "support/random.hpp"
#include "support/test.hpp"
#include "support/tiny_model.hpp"

namespace drywood::test {
namespace {

using Edit = std::function<void(GgufWriter&)>;

GgufWriter::Tensor float_tensor(std::size_t size, const std::function<double(double)>& value) {
  GgufWriter::Tensor tensor{{size}, 0, {}};
  for (std::size_t i = 0; i < size; ++i) {
    tensor.data += packed(static_cast<float>(value(static_cast<double>(i))));
  }
  return tensor;
}

struct FamilyCase {
  TinyConfig config;
  Edit keys;  ///< Says in GGUF's way what `config.extra` says.
};

std::vector<FamilyCase> family_cases() {
  const auto one_layer = [](const char* variant) {
    TinyConfig config = tiny_variant(variant);
    config.layers = 1;
    return config;
  };
  return {
      {one_layer("biased-f16-sharded-linear"),
       [](GgufWriter& f) {
         f.set("llama.rope.freq_base", 300.0F).set("llama.rope.scale_linear", 2.0F);
       }},
      {{.layers = 1, .extra = R"("rope_scaling":{"type":"linear","factor":3.0},)"},
       [](GgufWriter& f) {
         f.tensors["rope_freqs.weight"] = float_tensor(16, [](double) { return 3; });
       }},
      {{.family = "qwen2", .layers = 1}, [](GgufWriter&) {}},
      {{.family = "qwen2",
        .extra = R"("use_sliding_window":true,"sliding_window":4,"max_window_layers":0,)"},
       [](GgufWriter& f) { f.set("qwen2.attention.sliding_window", 4); }},
      {{.family = "qwen2",
        .extra = R"("use_sliding_window":true,"sliding_window":4,"max_window_layers":1,)"},
       [](GgufWriter& f) {
         f.set("qwen2.attention.sliding_window", 4);
         f.set("qwen2.attention.sliding_window_pattern", std::vector{0, 1});
       }},
      {one_layer("qwen3"),
       [](GgufWriter& f) {
         f.set("qwen3.rope.freq_base", 1e6F);
         const std::string key = "qwen3.rope.scaling.";
         f.set(key + "type", "yarn").set(key + "factor", 8.0F).set(key + "yarn_truncate", false);
         f.set(key + "original_context_length", 256).set(key + "yarn_attn_factor", 1.1F);
         f.set(key + "yarn_beta_fast", 16.0F).set(key + "yarn_beta_slow", 2.0F);
       }},
      {tiny_variant("smollm3"), [](GgufWriter& f) { f.set("smollm3.rope.freq_base", 2e6F); }},
      {{.family = "gemma3_text",
        .layers = 6,
        .hidden = 32,
        .ffn = 32,
        .tied = true,
        .extra = R"("sliding_window":8,"query_pre_attn_scalar":32,"final_logit_softcapping":5.0,)"},
       [](GgufWriter& f) {
         f.set("gemma3.rope.freq_base", 1e6F).set("gemma3.attention.sliding_window", 8);
         f.set("gemma3.final_logit_softcapping", 5.0F);
       }},
      {one_layer("phi4"),
       [](GgufWriter& f) {
         f.set("phi3.rope.dimension_count", 24).set("phi3.attention.sliding_window", 0);
         f.set("phi3.rope.scaling.original_context_length", 512);
         f.set("phi3.rope.scaling.attn_factor", std::sqrt(1 + 2.0F / 9));
         f.tensors["rope_factors_short.weight"] =
             float_tensor(12, [](double i) { return 1 + i / 50; });
         f.tensors["rope_factors_long.weight"] = float_tensor(12, [](double i) { return i + 1.5; });
       }},
      {one_layer("gpt2"), [](GgufWriter&) {}},
      {one_layer("granite"),
       [](GgufWriter& f) {
         f.set("granite.embedding_scale", 3.0F).set("granite.attention.scale", 0.0625F);
         f.set("granite.residual_scale", 0.4F).set("granite.logit_scale", 2.5F);
         f.set("granite.rope.freq_base", 5000.0F);
       }},
      {tiny_variant("granite-hybrid"),
       [](GgufWriter& f) {
         f.set("granite.embedding_scale", 1.5F).set("granite.attention.scale", 0.125F);
         f.set("granite.residual_scale", 0.263F).set("granite.logit_scale", 4.0F);
         f.set("granite.attention.head_count_kv", std::vector{2, 2});
         f.set("granite.rope.scaling.finetuned", false).set("granite.expert_count", 0);
       }},
  };
}

}  // namespace

TEST_CASE("A float GGUF file is the same model as its folder, in every architecture") {
  const std::vector<Token> tokens = Random(1).tokens(12, 259);
  for (const FamilyCase& family : family_cases()) {
    INFO(family.config.family << ' ' << family.config.extra);
    const TempDir folder;
    write_tiny_model(folder.path(), family.config);
    GgufWriter file = gguf_from_folder(folder.path());
    family.keys(file);
    const GgufOnDisk gguf(file);
    const ModelOptions whole{.context = family.config.context};
    for (const ModelOptions& options : {ModelOptions{}, whole}) {
      CHECK(relative_miss(all_logits(unwrap(Model::open(gguf.path, options)), tokens),
                          all_logits(unwrap(Model::open(folder.path(), options)), tokens)) < 1e-5);
    }
    const QuantizeReport report = unwrap(gguf.import());
    for (const Conversion& part : report.conversions) CHECK(part.lossy == (part.bits < 8));
    unwrap(Quantizer({.effort = Effort::fast, .threads = 1}).run(folder.path(), folder / "m.dw"));
    CHECK(relative_miss(all_weights(unwrap(Model::open(gguf.output))),
                        all_weights(unwrap(Model::open(folder / "m.dw")))) == 0);
  }
}

TEST_CASE("Each block type is imported with a small error, which the report states") {
  for (const std::uint32_t id : {2U, 3U, 6U, 7U, 8U, 13U, 20U, 23U}) {
    // Where the type allows it, the last superblock of a row of `down` is short.
    const GgufOnDisk gguf(random_block_model(id, 256 + find_gguf_type(id)->block_weights));
    const QuantizeReport report = unwrap(gguf.import());
    const Model model = unwrap(Model::open(gguf.output));
    CHECK(report.parameters == model.info().parameters);
    const double miss =
        relative_miss(all_weights(model), all_weights(unwrap(Model::open(gguf.path))));
    double lowest = 1;
    double highest = 0;
    for (const Conversion& part : report.conversions) {
      INFO(part.source_type << " to " << part.bits);
      CHECK(part.source_type == find_gguf_type(id)->name);
      CHECK_FALSE(part.lossy);
      CHECK(part.codes_kept == (id != 8));
      CHECK(static_cast<double>(part.bytes) < 1.05 * static_cast<double>(part.source_bytes));
      CHECK(part.added_error < (part.bits == 8 ? 0.005 : 0.2 * part.source_error));
      lowest = std::min(lowest, part.added_error);
      highest = std::max(highest, part.added_error);
    }
    CHECK(miss > 0.8 * lowest);
    CHECK(miss < 1.2 * highest);
  }
}

TEST_CASE("Types whose scales fit ours are imported exactly") {
  struct Exact {
    std::uint32_t id;
    double bits_a_weight;
  };
  const auto [id, bits_a_weight] =
      GENERATE(Exact{10, 4.125}, Exact{11, 3.5625}, Exact{12, 4.625}, Exact{14, 6.5625},
               Exact{18, 4.3125}, Exact{21, 4.3125}, Exact{39, 4.25});
  INFO(find_gguf_type(id)->name);
  const GgufOnDisk gguf(random_block_model(id, 512));
  const QuantizeReport report = unwrap(gguf.import());
  REQUIRE(report.conversions.size() == 1);
  CHECK((report.conversions[0].codes_kept && report.conversions[0].added_error == 0));
  const Model model = unwrap(Model::open(gguf.output));
  const Model floats = unwrap(Model::open(gguf.path));
  CHECK((all_weights(model) == all_weights(floats)));
  const Matrix& down = Access::impl(model)->weights.layers[0].down;
  CHECK(static_cast<double>(codec::TileLayout(down).row_scales_at) ==
        bits_a_weight * 256 * 512 / 8);
  const std::vector<Token> tokens = Random(1).tokens(12, 259);
  CHECK(relative_miss(all_logits(model, tokens), all_logits(floats, tokens)) < 0.05);
}

TEST_CASE("Matrices of different types that read one input share its span") {
  GgufWriter file = random_block_model(12);
  const std::string value = "blk.0.attn_v.weight";
  file.tensors[value] = random_block_model(8).tensors[value];
  const GgufOnDisk gguf(file);
  unwrap(gguf.import());
  const Model model = unwrap(Model::open(gguf.output));
  const LayerWeights& layer = Access::impl(model)->weights.layers[0];
  CHECK((layer.value.format == WeightFormat::int8 && layer.value.span == layer.query.span));
}

TEST_CASE("Scales too far apart for a row's bytes get superblocks") {
  // One block in each row of `down` is some 16 times as large as the 63 others.
  constexpr std::size_t columns = 2048;
  GgufWriter file = random_block_model(6, columns);
  std::string& blocks = file.tensors["blk.0.ffn_down.weight"].data;
  for (std::size_t at = 0; at < blocks.size(); at += columns / 32 * 22)
    blocks.replace(at, 2, packed(exact::to_half(0.08F)));
  const GgufOnDisk gguf(file);
  unwrap(gguf.import());
  const Model model = unwrap(Model::open(gguf.output));
  const LayerWeights& layer = Access::impl(model)->weights.layers[0];
  CHECK(
      (layer.down.format == WeightFormat::int5 && layer.down.superblocks && !layer.up.superblocks));
}

TEST_CASE("Q4_0 keeps its codes, whatever the threads") {
  const GgufOnDisk gguf(random_block_model(2));
  const int bits = GENERATE(0, 4);
  const QuantizeReport report = unwrap(gguf.import({.bits = bits, .threads = 1}));
  REQUIRE(report.conversions.size() == 1);
  CHECK(report.conversions[0].codes_kept);
  CHECK(report.conversions[0].bytes < report.conversions[0].source_bytes);
  const std::string bytes = read_file(gguf.output);
  unwrap(gguf.import({.bits = bits, .threads = 3}));
  CHECK((read_file(gguf.output) == bytes));

  const Model model = unwrap(Model::open(gguf.output));
  const Gguf file = open_gguf(gguf.path, true);
  const std::string_view blocks = as_text(file.tensors.at("blk.0.ffn_up.weight").data.bytes);
  for (std::size_t block = 0; block < blocks.size() / 18; block += 7) {
    codec::GroupValues wanted;
    for (std::size_t j = 0; j < 32; ++j) {
      const auto byte = static_cast<unsigned char>(blocks[18 * block + 2 + j % 16]);
      wanted[j] = static_cast<std::int8_t>((j < 16 ? byte % 16 : byte / 16) - 8);
    }
    REQUIRE(codec::read_codebook_values(Access::impl(model)->weights.layers[0].up, block / 8,
                                        block % 8) == wanted);
  }
}

TEST_CASE("Bits that are asked for requantize, and a spared tensor stays wide") {
  GgufWriter file = random_block_model(8);
  file.tensors["token_embd.weight"] =
      float_tensor(std::size_t{259} * 256, [](double i) { return std::sin(i); });
  file.tensors["token_embd.weight"].shape = {259, 256};
  const GgufOnDisk gguf(file);
  const auto outcome = [&](int bits, int head_bits) {
    const QuantizeReport report =
        unwrap(gguf.import({.bits = bits, .head_bits = head_bits, .threads = 1}));
    std::string text;
    for (const Conversion& part : report.conversions) {
      text += format_text("{} {} {};", part.source_type, part.bits, part.lossy ? "lossy" : "kept");
    }
    return text;
  };
  CHECK(outcome(0, 0) == "Q8_0 8 kept;F32 8 kept;");
  CHECK(outcome(4, 0) == "Q8_0 4 lossy;F32 6 lossy;");
  CHECK(outcome(0, 4) == "Q8_0 8 kept;F32 4 lossy;");

  const auto added_error = [&](int bits) {
    return unwrap(gguf.import({.bits = bits, .threads = 1})).conversions.front().added_error;
  };
  CHECK(added_error(5) < 0.6 * added_error(4));
  CHECK(added_error(6) < 0.6 * added_error(5));
}

TEST_CASE("The default effort imports a quantized GGUF file as fast does") {
  const GgufOnDisk gguf(random_block_model(8));
  unwrap(gguf.import());
  const std::string imported = read_file(gguf.output);
  CHECK_FALSE(unwrap(Quantizer().run(gguf.path, gguf.output)).calibration);
  CHECK((read_file(gguf.output) == imported));
}

TEST_CASE("A quantized GGUF file can be calibrated, against what it holds") {
  const GgufOnDisk gguf(random_block_model(8));
  const auto divergence = [&](int bits) {
    const QuantizeReport report = unwrap(
        gguf.import({.bits = bits, .effort = Effort::calibrated, .threads = 1, .text_tokens = 1}));
    CHECK(report.bits_per_weight < bits + 2.5);
    return report.calibration.value_or(CalibrationReport()).divergence;
  };
  CHECK(divergence(8) < divergence(4) / 4);
}

TEST_CASE("A GGUF model brings its template, stop tokens and sampling") {
  const GgufOnDisk gguf(random_block_model(2).set("general.sampling.temp", 0.5F));
  unwrap(gguf.import());
  const Model model = unwrap(Model::open(gguf.output));
  CHECK(model.info().stop_tokens == std::vector<Token>{0, 2});
  CHECK(model.info().sampling.temperature == 0.5F);
  CHECK(unwrap(unwrap(model.chat_template()).render({})) == "<|im_start|>assistant\n");
  require_error(Quantizer({.effort = Effort::fast}).run(gguf.path, gguf.path),
                ErrorCode::invalid_argument, "replace a GGUF");
  require_error(Model::open(gguf.folder.path()), ErrorCode::invalid_argument, "m.gguf");
}

TEST_CASE("A GGUF file's settings are followed or named") {
  const auto open = [](const GgufWriter& file) {
    return unwrap(Model::open(GgufOnDisk(file).path, {.map = false}));
  };
  const TempDir folder;
  write_tiny_model(folder.path());
  GgufWriter file = gguf_from_folder(folder.path());
  file.set("general.sampling.mirostat", 0).set("llama.logit_scale", 1.0F);
  CHECK(open(file).info().ignored_settings.empty());
  CHECK(open(file).info().sampling.temperature == 0.0F);

  file.set("general.sampling.top_k", 64).set("general.sampling.mirostat", 2);
  file.set("general.sampling.penalty_repeat", 1.5F).set("general.sampling.penalty_last_n", 64);
  file.set("tokenizer.ggml.suppress_tokens", std::vector{7, -1, 5});
  file.set("tokenizer.ggml.eom_token_id", 1).set("llama.final_logit_softcapping", 5.0F);
  file.set("llama.attention.scale", 0.25F).set("llama.embedding_scale", 3.0F);
  file.set("llama.attention.sliding_window", 8).set("llama.attention.sliding_window_pattern", 2);
  const Model model = open(file);
  const ModelInfo& info = model.info();
  CHECK((info.sampling.temperature == 1.0F && info.sampling.top_k == 64U));
  CHECK(info.stop_tokens == std::vector<Token>{0, 1, 2});
  REQUIRE(info.ignored_settings.size() == 2);
  CHECK(info.ignored_settings[0].starts_with("general.sampling.mirostat"));
  CHECK(info.ignored_settings[1].starts_with("general.sampling.penalty_last_n"));
  CHECK(Access::impl(model)->generation.rules.suppress_tokens == std::vector<Token>{5, 7});
  const ModelConfig& config = Access::impl(model)->config;
  CHECK((config.logit_cap == 5 && config.embedding_scale == 3));
  for (const LayerSpec& layer : config.layers) CHECK(layer.attention.scale == 0.25F);
  CHECK((config.layers.at(0).attention.window == 8 && config.layers.at(1).attention.window == 0));
  CHECK(open(file.set("general.sampling.penalty_last_n", 0)).info().sampling.repetition_penalty ==
        1.0F);
}

TEST_CASE("A template of the wrong type fails only chat") {
  const GgufOnDisk gguf(random_block_model(2).set("tokenizer.chat_template", 7));
  unwrap(gguf.import());
  require_error(unwrap(Model::open(gguf.output)).chat_template(), ErrorCode::corrupt,
                "could not be read: \"tokenizer.chat_template\": expected a string");
}

TEST_CASE("What is not a supported, whole model is refused by name") {
  const GgufWriter sound = random_block_model(2);
  const auto set = [](const char* key, auto value) -> Edit {
    return [=](GgufWriter& f) { f.set(key, value); };
  };
  const std::string up = "blk.0.ffn_up.weight";
  using enum ErrorCode;
  const std::vector<std::tuple<Edit, ErrorCode, std::string>> cases{
      {set("general.architecture", "clip"), unsupported, "image projector"},
      {set("general.architecture", "mamba"), unsupported, "\"mamba\" is not supported"},
      {set("general.type", "adapter"), unsupported, "Merge it"},
      {set("llama.expert_count", 8), unsupported, "llama.expert_count"},
      {set("llama.logit_scale", 8.0F), unsupported, "llama.logit_scale"},
      {set("llama.residual_scale", 0.2F), unsupported, "llama.residual_scale"},
      {set("llama.use_parallel_residual", true), unsupported, "llama.use_parallel_residual"},
      {set("llama.attention.key_length_swa", 64), unsupported, "llama.attention.key_length_swa"},
      {set("llama.attention.causal", false), unsupported, "llama.attention.causal"},
      {set("llama.attention.value_length", 64), unsupported, "llama.attention.value_length"},
      {set("llama.rope.dimension_count", 16), unsupported, "16 of a head's 32"},
      {set("llama.rope.scaling.type", "dynamic"), unsupported, "\"dynamic\""},
      {set("llama.attention.head_count", 0), corrupt, "llama.attention.head_count"},
      {set("llama.attention.head_count_kv", 3), corrupt, "not a multiple"},
      {set("llama.attention.head_count_kv", std::vector{0}), corrupt, "head_count_kv"},
      {set("general.architecture", "nemotron_h"), unsupported, "\"nemotron_h\" is not"},
      {set("prism.hadamard.version", 1), unsupported, "prism.hadamard.version"},
      {set("llama.rope.freq_base", NAN), corrupt, "llama.rope.freq_base"},
      {set("llama.block_count", 2), corrupt, "blk.1.attn_norm.weight"},
      {set("llama.feed_forward_length", 128), corrupt, "[128, 256], found [256, 256]"},
      {[](GgufWriter& f) { f.tensors.clear(); }, unsupported, "vocabulary only"},
      {[&](GgufWriter& f) { f.tensors[up].type = 16; }, unsupported, "the type IQ2_XXS"},
      {[&](GgufWriter& f) { f.tensors[up].type = 97; }, unsupported, "the type number 97"},
      {[&](GgufWriter& f) { f.tensors["extra"] = f.tensors[up]; }, unsupported,
       "\"extra\" has no place"},
      {[&](GgufWriter& f) { f.tensors[up].data[1] = 0x7C; }, corrupt, "not finite"},
      {[](GgufWriter& f) {
         f.tensors["rope_freqs.weight"] = float_tensor(16, [](double i) { return i; });
       },
       corrupt, "above 0"},
  };
  for (const auto& [edit, code, words] : cases) {
    GgufWriter file = sound;
    edit(file);
    const GgufOnDisk gguf(file);
    const Result<QuantizeReport> report = gguf.import();
    require_error(report, code, words);
    require_error(report, code, "m.gguf");
    CHECK_FALSE(std::filesystem::exists(gguf.output));
  }
}

}  // namespace drywood::test
