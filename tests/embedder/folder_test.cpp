#include "embedder/fixtures.hpp"
#include "model/family.hpp"
#include "support/bits.hpp"

namespace drywood::test {

TEST_CASE("what an embedder's folder asks for and we lack is refused by name") {
  const auto refused = [](std::string_view name, std::string_view file, std::string_view from,
                          std::string_view to, ErrorCode code, std::string_view words) {
    const TinyEmbedder tiny(name);
    tiny.change(file, from, to);
    require_error(Model::open(tiny.folder.path()), code, words);
  };
  constexpr ErrorCode unsupported = ErrorCode::unsupported;
  constexpr ErrorCode corrupt = ErrorCode::corrupt;
  refused("bert", "modules.json", "models.Normalize", "models.LayerNorm", unsupported,
          "\"LayerNorm\"");
  refused("bert", "modules.json", "1_Pooling", "../1_Pooling", corrupt, "a folder beside it");
  refused("bert", "config.json", "{", R"({"position_embedding_type":"relative_key",)", unsupported,
          "relative_key");
  refused("bert", "config.json", "layers\":2", "layers\":1", unsupported, "encoder.layer.1");
  refused("bert_modes", "1_Pooling/config.json", "\"max\"", "\"median\"", unsupported, "median");
  refused("bert_modes", "2_Dense/config.json", "Tanh", "ReLU", unsupported, "ReLU");
  refused("bert_modes", "2_Dense/config.json", "23", "24", corrupt, "2_Dense/linear.weight");
  refused("bert_modes", "config_sentence_transformers.json", "topic", "theme", corrupt,
          "default_prompt_name");
  refused("bert", "config_sentence_transformers.json", "{", R"({"truncate_dim":8,)", unsupported,
          "truncate_dim");
  refused("bert", "sentence_bert_config.json", "{",
          R"({"modality_config":{"message":{"format":"flat"}},)", unsupported, "chat template");
  refused("bert", "sentence_bert_config.json", "{",
          R"({"config_args":{"trust_remote_code":true,"is_causal":true},)", unsupported,
          "is_causal");
  refused("bert_reranker", "config.json", R"("0":)", R"("1":"other","0":)", unsupported,
          "one label");
}

TEST_CASE("a window that transformers has halved and saved is not halved again") {
  const TinyEmbedder tiny("embedding_gemma");
  const std::vector<std::string> texts{"a text that is longer than the window of this model"};
  const auto vector = [&] { return results_of(unwrap(Embedder::create(tiny.quantized())), texts); };
  const std::vector<float> wanted = vector();
  tiny.change("config.json", "\"sliding_window\":16",
              R"("transformers_version":"4.57.1","sliding_window":9)");
  CHECK(same_bits(vector(), wanted));
  tiny.change("config.json", "\"sliding_window\":9", "\"sliding_window\":8");
  CHECK_FALSE(same_bits(vector(), wanted));
}

TEST_CASE("a tokenizer may ask for a long text to lose its start") {
  const TinyEmbedder tiny("bert");
  tiny.change("tokenizer_config.json", "{", R"({"truncation_side":"left",)");
  const std::string end = std::string(93, '?') + " wood";
  const Embeddings vectors = unwrap(
      unwrap(Embedder::create(tiny.quantized())).embed({"a b " + end, end}, {.truncate = true}));
  CHECK(same_bits(vectors[0], vectors[1]));
}

TEST_CASE("the published configs of embedding models are read") {
  const auto data = test_data();
  if (!data) return;
  const auto read = [&](const char* name) {
    const std::filesystem::path folder = *data / "newer-families" / name;
    const Json json = read_json_file(folder / "config.json");
    ModelConfig config = read_model_config(JsonField(json, name));
    config.pooling = read_pooling(folder, JsonField(json, name), config);
    return config;
  };
  CHECK(read("bge-large").layers[23].residual.normalizes_stream);
  CHECK_FALSE(read("qwen3-embedding-0.6b").layers[0].attention.bidirectional);
  const ModelConfig gemma = read("embeddinggemma-300m");
  CHECK(gemma.layers[0].attention.window == 257);
  CHECK(gemma.layers[5].attention.window == 0);
  const PoolingSpec pooling = gemma.pooling.value_or(PoolingSpec());
  REQUIRE(pooling.stages.size() == 3);
  CHECK(pooling.stages[0].outputs == 3072);
  CHECK(pooling.max_tokens == 2048);
  CHECK(pooling.prompts.size() == 14);
  require_error(guard([&] { read("lfm2.5-embedding-350m"); }), ErrorCode::unsupported,
                "Lfm2Bidirectional");
}

}  // namespace drywood::test
