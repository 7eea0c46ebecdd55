// What each family makes of a config, and what follows from it.
#include "model/family.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "base/access.hpp"
#include "drywood/quantizer.hpp"
#include "model/model_impl.hpp"
#include "support/bits.hpp"
#include "support/files.hpp"
#include "support/forward.hpp"
#include "support/random.hpp"
#include "support/test.hpp"
#include "support/tiny_model.hpp"

using namespace drywood;
using namespace drywood::test;

namespace {

Result<ModelConfig> try_describe(const Json& json) {
  return guard([&] { return read_model_config(JsonField(json, "config.json")); });
}

/// A config with the sizes that have no default, and `members`.
Result<ModelConfig> describe_sparse(std::string_view type, std::string_view members) {
  return try_describe(
      parse_json(format_text(R"({{"num_hidden_layers":6,"hidden_size":1024,"intermediate_size":64,)"
                             R"("num_attention_heads":32,"vocab_size":300,{}"model_type":"{}"}})",
                             members, type),
                 "config.json"));
}

/// Counts the weights that a config calls for.
struct CountingSource final : WeightSource {
  Matrix matrix(const TensorId& /*id*/, std::size_t rows, std::size_t columns) override {
    count += rows * columns;
    return {};
  }
  std::span<const float> vector(const TensorId& /*id*/, std::size_t rows,
                                std::size_t columns) override {
    count += rows * columns;
    return {};
  }
  std::uint64_t count = 0;
};

std::vector<std::size_t> windows_of(const ModelConfig& model) {
  std::vector<std::size_t> windows;
  windows.reserve(model.layers.size());
  for (const LayerSpec& layer : model.layers) windows.push_back(layer.attention.window);
  return windows;
}

std::string summary_of(const ModelConfig& model) {
  CountingSource source;
  load_weights(model, source);
  const std::vector<std::size_t> windows = windows_of(model);
  return format_text("{} {} head {} rope {} context {} window {}x{}", model.family, source.count,
                     model.layers[0].attention.head_size, 2 * model.ropes[0].frequencies.size(),
                     model.context, windows[0],
                     std::ranges::count_if(windows, [](std::size_t w) { return w != 0; }));
}

}  // namespace

TEST_CASE("published configs have their models' numbers of weights, or are refused by name") {
  const auto data = test_data();
  if (!data) return;
  const std::map<std::string, std::string> expected{
      {"gemma2/config", "gemma2"},
      {"gemma3/config", "gemma3 999885952 head 256 rope 256 context 32768 window 512x22"},
      {"gemma3/config.4b", "gemma3 3880263168 head 256 rope 256 context 131072 window 1024x29"},
      {"gemma3/config.27b", "gemma3 27009346304 head 128 rope 128 context 131072 window 1024x52"},
      {"llama2/config", "llama 6738415616 head 128 rope 128 context 4096 window 0x0"},
      {"llama3.2/config", "llama 3212749824 head 128 rope 128 context 131072 window 0x0"},
      {"llama3.2/config.1b", "llama 1235814400 head 64 rope 64 context 131072 window 0x0"},
      {"llama3.2/config.3.1-70b", "llama 70553706496 head 128 rope 128 context 131072 window 0x0"},
      {"mistral-7b-v0.2/config", "mistral 7241732096 head 128 rope 128 context 32768 window 0x0"},
      {"mistral-7b-v0.2/config.v0.1",
       "mistral 7241732096 head 128 rope 128 context 32768 window 4096x32"},
      {"mistral-7b-v0.3/config", "mistral 7248023552 head 128 rope 128 context 32768 window 0x0"},
      {"mistral-nemo/config", "mistral 12247782400 head 128 rope 128 context 131072 window 0x0"},
      {"phi-3-mini/config", "phi3 3821079552 head 96 rope 96 context 4096 window 2047x32"},
      {"phi-3-mini/config.128k", "phi3 3821079552 head 96 rope 96 context 131072 window 0x0"},
      {"phi-4-mini/config", "phi3 3836021760 head 128 rope 96 context 131072 window 0x0"},
      {"qwen2.5/config", "qwen2 7615616512 head 128 rope 128 context 32768 window 0x0"},
      {"qwen2.5/config.0.5b", "qwen2 494032768 head 64 rope 64 context 32768 window 0x0"},
      {"qwen3/config", "qwen3 4022468096 head 128 rope 128 context 40960 window 0x0"},
      {"qwen3/config.0.6b", "qwen3 596049920 head 128 rope 128 context 40960 window 0x0"},
      {"qwen3.5/config", "qwen3_5 752393024 head 256 rope 64 context 262144 window 0x0"},
      {"tinyllama/config", "llama 1100048384 head 64 rope 64 context 2048 window 0x0"}};
  for (const auto& entry : expected) {
    INFO(entry.first);
    const auto found = try_describe(read_json_file(*data / "families" / (entry.first + ".json")));
    if (entry.second.find(' ') == std::string::npos) {
      require_error(found, ErrorCode::unsupported, quote(entry.second) + " is not supported");
    } else {
      CHECK(summary_of(unwrap(found)) == entry.second);
    }
  }
}

// The numbers are those of transformers' text models.
TEST_CASE("so have those of the families with experts, recurrent layers or shared keys") {
  const auto data = test_data();
  if (!data) return;
  const auto describe = [&](const std::string& name) {
    return try_describe(read_json_file(*data / "newer-families" / name / "config.json"));
  };
  const std::map<std::string, std::uint64_t> expected{
      {"gemma-4-26b-a4b", 25233141790}, {"gemma-4-e2b-it", 4628569379},
      {"gpt-oss-20b", 20914757184},     {"granite-4.0-h-tiny", 6939037248},
      {"lfm2-1.2b", 1170340608},        {"lfm2-8b-a1b", 8339930560},
      {"ministral-3-3b", 3429006336},   {"qwen3-30b-a3b", 30532122624},
      {"qwen3.5-0.8b", 752393024},      {"qwen3.5-27b", 26895998464},
      {"qwen3.5-35b-a3b", 34660610688}};
  for (const auto& [name, count] : expected) {
    CountingSource source;
    const ModelConfig model = unwrap(describe(name));
    load_weights(model, source);
    // Each layer has its own copy of one norm, which the checkpoint holds once.
    CHECK(source.count - (model.layers.size() - 1) * model.layers[0].input.width == count);
  }
  require_error(describe("lfm3-1.7b"), ErrorCode::unsupported, "\"lfm3\" is not supported");
  require_error(describe("nemotron-3-nano-30b-a3b"), ErrorCode::unsupported,
                "\"nemotron_h\" is not");
  require_error(describe("lfm2.5-embedding-350m"), ErrorCode::unsupported,
                "Lfm2BidirectionalModel");
}

TEST_CASE("an absent key takes its family's default, which null does not") {
  const ModelConfig mistral = unwrap(describe_sparse("mistral", ""));
  CHECK((mistral.layers[5].attention.kv_heads == 8 && windows_of(mistral)[5] == 4096));
  const ModelConfig nulled =
      unwrap(describe_sparse("mistral", R"("num_key_value_heads":null,"sliding_window":null,)"));
  CHECK((nulled.layers[5].attention.kv_heads == 32 && windows_of(nulled)[5] == 0));
  CHECK(unwrap(describe_sparse("qwen3", "")).layers[0].attention.head_size == 128);
  CHECK(unwrap(describe_sparse("smollm3", "")).tied_head);
  CHECK(windows_of(unwrap(describe_sparse("gemma3_text", R"("_sliding_window_pattern":3,)"))) ==
        std::vector<std::size_t>{4096, 4096, 0, 4096, 4096, 0});
  CHECK(unwrap(describe_sparse("qwen2", R"("rope_scaling":{"type":"yarn","factor":4},)")).context ==
        131072);
}

TEST_CASE("a config that asks for what is not supported, or contradicts itself, is refused") {
  const auto refused = [](const char* type, const char* members, ErrorCode code,
                          const char* words) {
    require_error(describe_sparse(type, members), code, words);
  };
  const ErrorCode unsupported = ErrorCode::unsupported;
  const ErrorCode corrupt = ErrorCode::corrupt;
  refused("gemma3_text", R"("attn_logit_softcapping":50,)", unsupported, "attn_logit_softcapping");
  refused("gemma3_text", R"("hidden_activation":"relu",)", unsupported, "\"relu\"");
  refused("gemma3_text", R"("rope_parameters":{"rope_theta":5},)", corrupt, "full_attention");
  refused("gemma3_text", R"("sliding_window_pattern":0,)", corrupt, "sliding_window_pattern");
  refused("gemma3", "", corrupt, "text_config");
  refused("llama", R"("rope_parameters":{"full_attention":{}},)", corrupt, "for all layers");
  refused("llama", R"("partial_rotary_factor":0.5,)", unsupported, "partial_rotary_factor");
  refused("llama", R"("rope_scaling":{"factor":4},)", corrupt, "no rope_type");
  refused("mistral", R"("sliding_window":0,)", corrupt, "sliding_window");
  refused("qwen2", R"("layer_types":["full_attention"],)", corrupt, "expected 6 entries, found 1");
  refused("qwen3", R"("num_hidden_layers":1,"layer_types":["linear_attention"],)", unsupported,
          "\"linear_attention\"");
  refused("phi3", R"("partial_rotary_factor":0.1,)", corrupt, "even");
  refused("phi3", R"("rope_scaling":{"type":"su","long_factor":[1]},)", corrupt, "16 entries");
  refused("granitemoehybrid", R"("mamba_n_heads":32,)", unsupported, "without any attention layer");
  refused("granitemoehybrid", R"("time_step_limit":[0,100],)", unsupported, "time_step_limit");
  refused("granitemoehybrid", R"("position_embedding_type":"alibi",)", unsupported, "\"alibi\"");
  refused("granitemoe", R"("num_experts_per_tok":9,)", corrupt, "1 to 8 experts, found 9");
  refused("qwen3_moe", R"("num_experts":5000,)", corrupt, "num_experts");
  refused("qwen3_5_text", R"("linear_num_value_heads":24,)", corrupt, "not a multiple");
  refused("qwen3_5_text", R"("linear_key_head_dim":24,)", unsupported, "multiple of 16");
  refused("lfm2", R"("full_attn_idxs":[1],"conv_L_cache":17,)", unsupported, "1 to 16 taps");
  refused("gemma4_text", R"("num_kv_shared_layers":2,)", corrupt, "no earlier layer");
  refused("gemma4_text", R"("use_bidirectional_attention":"all",)", unsupported, "causal");
  refused("gpt_oss", R"("swiglu_limit":9,)", unsupported, "swiglu_limit");
  refused("mistral3", R"("text_config":{"model_type":"other"},)", unsupported, "around \"other\"");
  refused("gpt2", R"("n_layer":1,"n_embd":100,"n_head":3,)", corrupt, "a multiple of n_head");
}

TEST_CASE("a hybrid Granite has RoPE, Mamba layers and experts only as its config says") {
  const auto hybrid = [](const char* types, const char* members) {
    return unwrap(describe_sparse(
        "granitemoehybrid",
        format_text(R"("num_hidden_layers":2,"layer_types":{},{})", types, members)));
  };
  const ModelConfig dense = hybrid(R"(["attention","full_attention"])",
                                   R"("num_local_experts":0,"position_embedding_type":"rope",)");
  CHECK(dense.ropes[0].frequencies == unwrap(describe_sparse("llama", "")).ropes[0].frequencies);
  CHECK((dense.layers[1].ffn.width == 1024 && dense.layers[1].experts.count == 0));
  const ModelConfig mixed = hybrid(R"(["attention","linear_attention"])",
                                   R"("time_step_limit":[0.0,{"__float__":"Infinity"}],)");
  CHECK(mixed.ropes[0].frequencies.empty());
  CHECK((mixed.layers[1].mixer == Mixer::mamba2 && mixed.layers[1].experts.count == 8));
}

TEST_CASE("rope_scaling keeps the base that rope_parameters gives") {
  const auto frequencies = [](const std::string& base) {
    const std::string members = base + R"("rope_scaling":{"type":"yarn","factor":4},)";
    return unwrap(describe_sparse("qwen3", members)).ropes[0].frequencies;
  };
  const auto nested = frequencies(R"("rope_parameters":{"rope_type":"default","rope_theta":1e6},)");
  CHECK(nested == frequencies(R"("rope_theta":1e6,)"));
  CHECK(nested != frequencies(""));
}

TEST_CASE("a RoPE scale must be finite") {
  ModelConfig model = unwrap(describe_sparse("llama", ""));
  model.ropes[0].scale = GENERATE(INFINITY, NAN);
  require_error(guard([&] { check_config(model, "m"); }), ErrorCode::corrupt, "RoPE scale");
}

TEST_CASE("a stored config has every key, and no other") {
  const Json whole = config_to_json(unwrap(describe_sparse("llama", "")));
  const auto read = [](const Json& json) {
    return guard([&] { return config_from_json(JsonField(json, "m.dw")); });
  };
  CHECK(config_to_json(unwrap(read(whole))).dump() == whole.dump());
  Json::Object members = *whole.get<Json::Object>();
  for (const auto& member : members) {
    Json::Object fewer = members;
    std::erase_if(fewer, [&](const auto& other) { return other.first == member.first; });
    CAPTURE(member.first);
    CHECK_FALSE(read(fewer));
  }
  members.emplace_back("experts", true);
  require_error(read(members), ErrorCode::unsupported, "the key \"experts\" is not supported");
}

TEST_CASE("a .dw file of any family computes what its folder does") {
  const std::string variant = GENERATE(from_range(tiny_variant_names()));
  CAPTURE(variant);
  const TempDir dir;
  write_tiny_model(dir / "hf", tiny_variant(variant));
  unwrap(
      Quantizer({.bits = 8, .effort = Effort::fast, .threads = 1}).run(dir / "hf", dir / "m.dw"));
  const Model folder = unwrap(Model::open(dir / "hf", {.context = 300}));
  const Model file = unwrap(Model::open(dir / "m.dw", {.context = 300}));
  CHECK(file.info().kv_type ==
        (variant == "qwen2" || variant == "gpt-oss" ? KvType::f16 : KvType::int8));
  CHECK(folder.info().weight_bytes <= 4 * folder.info().parameters);
  const std::vector<Token> tokens = Random(1).tokens(70, 259);
  const std::vector<float> expected = all_logits(folder, tokens);
  const std::vector<float> found = all_logits(file, tokens);
  std::vector<double> errors(tokens.size());
  double size = 0;
  for (std::size_t i = 0; i < found.size(); ++i) {
    errors[i / 259] += (found[i] - expected[i]) * (found[i] - expected[i]);
    size += expected[i] * expected[i];
  }
  // Where two experts nearly tie, rounding sends a token to the other one.
  std::ranges::sort(errors);
  const int rerouted = file.info().experts != 0 ? 4 : 0;
  CHECK(std::accumulate(errors.begin(), errors.end() - rerouted, 0.0) < 0.01 * size);
}

TEST_CASE("GPT-2's embeddings get 8 bits unless the caller chooses") {
  const TempDir dir;
  write_tiny_model(dir / "hf", tiny_variant("gpt2"));
  const auto bytes = [&](int head_bits) {
    return unwrap(Quantizer({.head_bits = head_bits, .effort = Effort::fast})
                      .run(dir / "hf", dir / "m.dw"))
        .bytes;
  };
  CHECK(bytes(0) == bytes(8));
  CHECK(bytes(6) < bytes(8));
}

TEST_CASE("a matrix from a later release is refused, not computed wrongly") {
  const TempDir dir;
  write_tiny_model(dir / "hf");
  unwrap(Quantizer({.effort = Effort::fast, .threads = 1}).run(dir / "hf", dir / "m.dw"));
  const Model model = unwrap(Model::open(dir / "m.dw"));
  const DwFile& file = Access::impl(model)->file.value();
  const auto open_with = [&](const std::string& key, const Json& value) {
    Json::Object matrices = file.manifest()["matrices"].object();
    Json::Object first = JsonField(matrices[0].second, "").object();
    std::erase_if(first, [&](const auto& member) { return member.first == key; });
    first.emplace_back(key, value);
    matrices[0].second = std::move(first);
    Json::Object manifest = file.manifest().object();
    manifest.back() = {"matrices", std::move(matrices)};
    std::vector<DwWriter::Entry> entries;
    for (const auto& tensor : file.checked_tensors()) {
      entries.push_back({std::string(tensor.name), tensor.bytes.size()});
    }
    DwWriter writer(dir / "later.dw", std::move(manifest), std::move(entries));
    for (const auto& tensor : file.checked_tensors()) writer.append(tensor.bytes);
    writer.commit();
    return Model::open(dir / "later.dw", {.map = false});
  };
  unwrap(open_with("span", std::int64_t{32}));
  require_error(open_with("zero_point", std::int64_t{1}), ErrorCode::unsupported, "zero_point");
  require_error(open_with("bits", std::int64_t{2}), ErrorCode::unsupported, "newer drywood");
  require_error(open_with("group_scales", "pairs"), ErrorCode::unsupported, "newer drywood");
  require_error(open_with("group_scales", "nibbles"), ErrorCode::corrupt, "scale_levels");
  require_error(open_with("group_offsets", true), ErrorCode::corrupt, "need superblocks");
  require_error(open_with("superblocks", true), ErrorCode::corrupt, "bytes, found");
}

TEST_CASE("the context given at open chooses LongRoPE's table, and pages do not cross over") {
  const TempDir dir;
  write_tiny_model(dir / "hf", tiny_variant("phi4"));
  unwrap(Quantizer({.effort = Effort::fast, .threads = 1}).run(dir / "hf", dir / "m.dw"));
  const auto open = [&](std::size_t context) {
    return Model::open(dir / "m.dw", {.context = context});
  };
  const Model original = unwrap(Model::open(dir / "m.dw"));
  const Model longer = unwrap(open(513));
  CHECK((original.info().context == 512 && longer.info().context == 513));
  CHECK((original.info().max_context == 2048 && longer.info().max_context == 2048));
  require_error(open(2049), ErrorCode::invalid_argument, "expected 1 to 2048 tokens");
  require_error(KvCache::create(original, {.context = 513}), ErrorCode::invalid_argument,
                "Raise ModelOptions::context");
  require_error(open(0), ErrorCode::invalid_argument, "expected 1 to 2048 tokens");

  const std::vector<Token> tokens = Random(1).tokens(9, 259);
  const std::vector<float> expected = all_logits(original, tokens);
  CHECK_FALSE(same_bits(all_logits(longer, tokens), expected));
  CHECK(same_bits(all_logits(longer, tokens), all_logits(unwrap(open(2048)), tokens)));

  Sequence sequence = unwrap(unwrap(KvCache::create(original)).sequence());
  const ForwardItem item{&sequence, tokens, 0};
  require_error(unwrap(Runner::create(longer)).forward({&item, 1}, {}), ErrorCode::invalid_argument,
                "another model");
  Runner shorter = unwrap(Runner::create(unwrap(open(100))));
  CHECK(same_bits(extend(original, shorter, sequence, tokens), expected));
}
