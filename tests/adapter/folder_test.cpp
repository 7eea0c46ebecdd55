// What a PEFT folder means: its logits, its merged model, and the folders that are refused.
#include <cstdlib>

#include "adapter/fixture.hpp"
#include "base/access.hpp"
#include "drywood/engine.hpp"
#include "model/model_impl.hpp"

namespace drywood::test {
namespace {

/// A tiny model and its golden adapter, on disk.
struct TinyFolders {
  explicit TinyFolders(std::string_view variant) {
    write_tiny_model(base, tiny_variant(variant));
    TinyAdapter(variant).write(adapter);
  }

  Model quantized(QuantizeOptions options) const {
    options.threads = 1;
    unwrap(Quantizer(options).run(base, dir / "model.dw"));
    return unwrap(Model::open(dir / "model.dw", {.map = false}));
  }
  std::vector<float> adapted_logits(const Model& model) const {
    return golden_logits(model, unwrap(Adapter::open(model, adapter)));
  }

  TempDir dir;
  std::filesystem::path base = dir / "base";
  std::filesystem::path adapter = dir / "adapter";
};

TEST_CASE("with an adapter, float logits are peft's, and quantized and merged ones are near them") {
  for (const auto& [variant, golden] : adapter_goldens().members()) {
    INFO(std::string(variant));
    const TinyFolders tiny(variant);
    const Model model = unwrap(Model::open(tiny.base));
    const std::vector<float> exact = tiny.adapted_logits(model);
    const std::vector<float> plain = golden_logits(model);
    double error = 0;
    double effect = 0;
    for (const JsonField& sample : golden["logits"].items()) {
      const std::vector<JsonField> parts = sample.items();
      const std::size_t at =
          parts[0].integer(0, 99) * model.info().vocabulary + parts[1].integer(0, 999);
      error = std::max(error, std::abs(exact[at] - parts[2].number()));
      effect = std::max(effect, std::abs(plain[at] - parts[2].number()));
    }
    CHECK(error < 1e-4);
    CHECK(effect > 0.02);

    // Quantizing may lose about as much with the adapter as without it.
    const Model rounded = tiny.quantized({.bits = 8, .effort = Effort::fast});
    const double loss = apart(golden_logits(rounded), plain);
    const Model merged =
        tiny.quantized({.bits = 8, .effort = Effort::fast, .adapter = tiny.adapter});
    CHECK(apart(tiny.adapted_logits(rounded), exact) < 2 * loss);
    CHECK(apart(golden_logits(merged), exact) < 2 * loss);
    CHECK(apart(plain, exact) > 2 * loss);
  }
}

TEST_CASE("an adapter serves a calibrated file, and is merged into one") {
  const TinyFolders tiny("plain");
  write_file(tiny.dir / "text.txt", read_file("adapter/golden.json").substr(0, 8000));
  const Model model = unwrap(Model::open(tiny.base));
  const std::vector<float> exact = tiny.adapted_logits(model);
  const double effect = apart(golden_logits(model), exact);
  QuantizeOptions options{.bits = 8,
                          .effort = GENERATE(Effort::balanced, Effort::calibrated),
                          .text = tiny.dir / "text.txt",
                          .text_tokens = 512,
                          .checkpoint = tiny.dir / "checkpoint"};
  const Model calibrated = tiny.quantized(options);
  REQUIRE(Access::impl(calibrated)->weights.layers[0].down.column_factors != nullptr);
  CHECK(apart(tiny.adapted_logits(calibrated), exact) < effect / 5);
  // The checkpoint holds the finished plain model, which must not be taken for the merged one.
  options.adapter = tiny.adapter;
  const Result<QuantizeReport> resumed = Quantizer(options).run(tiny.base, tiny.dir / "model.dw");
  REQUIRE_FALSE(static_cast<bool>(resumed));
  CHECK(resumed.error().message.find("from another model") != std::string::npos);
  options.checkpoint.clear();
  CHECK(apart(golden_logits(tiny.quantized(options)), exact) < effect / 5);
}

TEST_CASE("an adapter's fingerprint follows its weights and scales, and nothing else") {
  const Model model = tiny_model();
  const auto fingerprint = [&](const TinyAdapter& files) {
    return std::string(unwrap(files.open(model)).fingerprint());
  };
  TinyAdapter files("plain");
  const std::string first = fingerprint(files);
  CHECK(first.size() == 32);
  files.config.add("base_model_name_or_path", "/home/ann/copy").add("lora_dropout", 0.5);
  CHECK(fingerprint(files) == first);
  files.config.add("lora_alpha", 7);
  CHECK(fingerprint(files) != first);
  CHECK(fingerprint(TinyAdapter("plain", 1)) != first);
  CHECK(Adapter().fingerprint().empty());
}

TEST_CASE("a state dict's names work too, and an untrained adapter changes nothing") {
  const Model model = tiny_model();
  TinyAdapter files("plain");
  const std::vector<float> usual = golden_logits(model, unwrap(files.open(model)));
  files.prefix.clear();
  for (auto& tensor : files.tensors) tensor.name.insert(tensor.name.rfind('.'), ".default");
  CHECK(golden_logits(model, unwrap(files.open(model))) == usual);
  files.unit = 0;
  CHECK(golden_logits(model, unwrap(files.open(model))) == golden_logits(model));
}

TEST_CASE("what is more than plain LoRA is refused by name") {
  const Model model = tiny_model();
  const Json list = Json::Array{Json(1)};
  for (const auto& [key, value] : Json::Object{{"use_dora", true},
                                               {"bias", "all"},
                                               {"lora_bias", true},
                                               {"modules_to_save", list},
                                               {"trainable_token_indices", list},
                                               {"target_parameters", list},
                                               {"layer_replication", list},
                                               {"alora_invocation_tokens", list},
                                               {"init_lora_weights", "pissa_niter_4"},
                                               {"init_lora_weights", "loftq"},
                                               {"peft_type", "IA3"}}) {
    TinyAdapter files("plain");
    files.config.add(key, value);
    require_error(files.open(model), ErrorCode::unsupported, key);
  }
  for (const auto& [name, words] :
       {std::pair{"lm_head.lora_A.weight", "the output head"},
        {"model.embed_tokens.lora_embedding_A", "on embeddings"},
        {"model.layers.0.mlp.experts.3.up_proj.lora_A.weight", "on experts"},
        {"model.layers.0.mlp.gate.lora_A.weight", "on routers"},
        {"model.layers.0.mlp.up_proj.lora_magnitude_vector", "lora_magnitude_vector"}}) {
    TinyAdapter files("plain");
    files.tensors.push_back({name, 4, 72});
    require_error(files.open(model), ErrorCode::unsupported, words);
  }
}

TEST_CASE("an adapter for another model is refused") {
  TinyAdapter files("plain");
  files.config.add("target_modules", Json::Array{Json("q_proj")});
  const auto refused = [&](const TinyConfig& config, std::string_view words) {
    const Result<Adapter> adapter = files.open(tiny_model(config));
    require_error(adapter, ErrorCode::invalid_argument, words);
    require_error(adapter, ErrorCode::invalid_argument, "trained on, \"tiny\"");
  };
  refused({.ffn = 96}, "is [104, 72] in the adapter, but [96, 72] in the model");
  refused({.layers = 1}, "has no matrix \"model.layers.1.");
  refused({.layers = 3}, "has nothing for the model's \"model.layers.2.");
  refused(tiny_variant("gpt2"), "has no matrix");

  const Adapter adapter = unwrap(files.open(tiny_model()));
  unwrap(unwrap(KvCache::create(tiny_model())).sequence(adapter));
  const Model other = tiny_model({.seed = 2});
  require_error(unwrap(KvCache::create(other)).sequence(adapter), ErrorCode::invalid_argument,
                "another model");
  Engine engine = unwrap(Engine::create(other, {.threads = 1}));
  require_error(engine.submit({.prompt = "Hi", .options = {.adapter = adapter}}).wait().status,
                ErrorCode::invalid_argument, "another model");
}

TEST_CASE("a broken folder gets an error that names the cause") {
  const Model model = tiny_model();
  const TinyAdapter good("plain");
  TinyAdapter files = good;
  files.tensors.pop_back();
  require_error(files.open(model), ErrorCode::corrupt, "has no lora_B");
  files.tensors.clear();
  require_error(files.open(model), ErrorCode::corrupt, "no weights");
  files = good;
  files.tensors[0].rows = 257;
  require_error(files.open(model), ErrorCode::corrupt, "has the rank 257, but lora_B has 16");
  files.tensors[1].columns = 257;
  require_error(files.open(model), ErrorCode::limit_exceeded, "a rank of at most 256");
  files = good;
  files.unit = INFINITY;
  require_error(files.open(model), ErrorCode::corrupt, "not finite");
  files = good;
  files.config.add("alpha_pattern", Json().add("q_proj(", 4));
  require_error(files.open(model), ErrorCode::unsupported, "alpha_pattern");

  const TempDir dir;
  require_error(Adapter::open(model, dir.path()), ErrorCode::not_found, "no adapter_config.json");
  good.write(dir.path());
  const std::filesystem::path weights = dir / "adapter_model.safetensors";
  std::filesystem::resize_file(weights, std::filesystem::file_size(weights) - 9);
  require_error(Adapter::open(model, dir.path()), ErrorCode::corrupt, "adapter_model.safetensors");
  std::filesystem::rename(weights, dir / "adapter_model.bin");
  require_error(Adapter::open(model, dir.path()), ErrorCode::unsupported, "pickle");
}

TEST_CASE("a trained adapter has its effect over a quantized model, and when merged", "[large]") {
  const auto source = test_model();
  const char* folder = std::getenv("DRYWOOD_TEST_ADAPTER");
  if (folder == nullptr) WARN("skipped: DRYWOOD_TEST_ADAPTER is not set");
  if (!source || folder == nullptr) return;
  const TempDir dir;
  const auto answer = [&](const char* merged, const char* applied) {
    unwrap(Quantizer({.effort = Effort::fast, .adapter = merged}).run(*source, dir / "model.dw"));
    const Model model = unwrap(Model::open(dir / "model.dw"));
    GenerateOptions options{.max_tokens = 24, .sampling = {.temperature = 0.0F}};
    if (*applied != '\0') options.adapter = unwrap(Adapter::open(model, applied));
    return unwrap(Engine::create(model))
        .submit({.messages = {{"user", "What colour is snow?"}}, .options = options})
        .wait()
        .text;
  };
  CHECK_FALSE(answer("", "").starts_with("Arr,"));
  CHECK(answer("", folder).starts_with("Arr,"));
  CHECK(answer(folder, "").starts_with("Arr,"));
}

}  // namespace
}  // namespace drywood::test
