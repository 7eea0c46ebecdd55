// Layers that differ from each other, and residual rules that are not plain.
#include <set>

#include "base/access.hpp"
#include "drywood/backend_check.hpp"
#include "model/kv_cache_impl.hpp"
#include "model/model_impl.hpp"
#include "support/bits.hpp"
#include "support/forward.hpp"
#include "support/forwarding.hpp"
#include "support/random.hpp"
#include "support/test.hpp"
#include "support/tiny_model.hpp"

namespace drywood::test {
namespace {

std::vector<LayerSpec> repeated(std::size_t count, const AttentionSpec& attention) {
  return {count, LayerSpec{.attention = attention}};
}

std::vector<LayerSpec> joined(std::vector<LayerSpec> first, const std::vector<LayerSpec>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// The keys of a model's `decoder` object that release 0.1 does not know, and so refuses.
std::string keys_after_first_release(const Model& model) {
  const Model old = unwrap(Model::open("compat/0.1/tiny.dw"));
  const JsonField known = Access::impl(old)->file.value().manifest()["decoder"];
  const JsonField decoder = Access::impl(model)->file.value().manifest()["decoder"];
  std::string keys;
  for (const auto& member : decoder.object()) {
    const std::string& key = member.first;
    const bool optional = key == "logit_cap" || key.find("rope_") != std::string::npos;
    if (!optional && !known[key]) keys += key + ' ';
  }
  return keys;
}

TEST_CASE("layers with the same heads fill their pages, in groups that are as large as can be") {
  const AttentionSpec full{.kv_heads = 2, .head_size = 64};
  const AttentionSpec sliding{.kv_heads = 2, .head_size = 64, .window = 100};
  const std::vector<LayerSpec> layers = joined(repeated(22, sliding), repeated(4, full));
  constexpr std::size_t layer_bytes = std::size_t{2} * (2 * 32 * 64 + 2 * 32 * 4);
  const KvLayout split(KvType::int8, layers, 101);
  CHECK((split.page_bytes == 2 * layer_bytes && split.groups.size() == 13));
  CHECK((split.groups.window(1) == 0 && split.groups.window(2) == 100));
  CHECK((split.layers[23].group == 0 && split.layers[23].offset == layer_bytes));
  CHECK(split.used_bytes == std::vector(13, split.page_bytes));
  const KvLayout whole(KvType::int8, layers, 100);
  CHECK((whole.page_bytes == 26 * layer_bytes && whole.groups.size() == 1));
}

TEST_CASE("layers with different heads share one page size with little padding") {
  // The layers of Gemma 4 E2B that have pages of their own.
  const KvLayout layout(KvType::int8,
                        joined(repeated(12, {.kv_heads = 1, .head_size = 256, .window = 512}),
                               repeated(3, {.kv_heads = 1, .head_size = 512})),
                        4096);
  CHECK(layout.used_bytes == std::vector<std::size_t>{99072, 99840, 99840});
  CHECK(layout.page_bytes == 99840);
}

TEST_CASE("a model whose layers differ in their heads gives the reference backend's bits") {
  const Model model = tiny_mixed_model();
  const KvType type = GENERATE(KvType::int8, KvType::f16);
  const std::vector<Token> tokens = Random(1).tokens(110, 259);
  const std::vector<float> expected =
      all_logits(model, tokens, {unwrap(make_backend({.isa = "reference", .threads = 1}))}, type);
  for (const std::string& isa : unwrap(available_isas())) {
    for (const std::size_t chunk : {1U, 7U, 110U}) {
      CAPTURE(isa, chunk);
      const RunnerOptions options{unwrap(make_backend({.isa = isa, .threads = 2})), chunk};
      REQUIRE(same_bits(all_logits(model, tokens, options, type), expected));
    }
  }
  if (type == KvType::int8)
    unwrap(check_backend(model, unwrap(make_backend({.threads = 1})), {.depth = 0}));
}

TEST_CASE("its snapshots resume exactly, and hold nothing of the pages' earlier owners") {
  const Model model = tiny_mixed_model();
  Runner runner = unwrap(Runner::create(model));
  const std::vector<Token> tokens = Random(1).tokens(50, 259);
  const auto snapshot_in = [&](KvCache& cache) {
    Sequence sequence = unwrap(cache.sequence());
    extend(model, runner, sequence, std::span(tokens).first(45));
    return unwrap(sequence.save());
  };
  KvCache fresh = unwrap(KvCache::create(model));
  const KvLayout& layout = Access::impl(fresh)->layout;
  REQUIRE(layout.used_bytes != std::vector(layout.groups.size(), layout.page_bytes));
  const std::vector<std::byte> snapshot = snapshot_in(fresh);

  KvCache used = unwrap(KvCache::create(model));
  {
    Sequence earlier = unwrap(used.sequence());
    extend(model, runner, earlier, Random(2).tokens(128, 259));
    for (std::size_t group = 0; group < layout.groups.size(); ++group) {
      // A window has let go of the first blocks.
      for (std::byte* page : std::span(Access::impl(earlier)->pages.tables()[group], 4)) {
        if (page != nullptr) std::fill_n(page, layout.page_bytes, std::byte{0x3C});
      }
    }
  }
  CHECK((snapshot_in(used) == snapshot));

  Sequence restored = unwrap(runner.restore(used, snapshot));
  const std::vector<float> whole = all_logits(model, tokens);
  CHECK(same_bits(extend(model, runner, restored, std::span(tokens).last(5)),
                  std::vector(whole.end() - std::ptrdiff_t{5} * 259, whole.end())));
}

TEST_CASE("a manifest from release 0.1 is written back as it was") {
  const Model model = unwrap(Model::open("compat/0.1/tiny.dw"));
  const ModelImpl& impl = *Access::impl(model);
  CHECK(config_to_json(impl.config).dump() ==
        Json(impl.file.value().manifest()["decoder"].object()).dump());
}

TEST_CASE("a manifest has a key that release 0.1 refuses only if that release cannot run it") {
  const std::set<std::string> released{"llama",   "mistral",     "qwen2", "qwen3",
                                       "smollm3", "gemma3_text", "phi3",  "gpt2"};
  for (const std::string& name : tiny_variant_names()) {
    CAPTURE(name);
    const TinyConfig config = tiny_variant(name);
    CHECK(keys_after_first_release(tiny_model(config)).empty() == released.contains(config.family));
  }
  CHECK(keys_after_first_release(tiny_mixed_model()) == "layer_overrides ");
}

TEST_CASE("a layer's overrides are checked like the keys that they override") {
  const Model model = tiny_mixed_model();
  const Json whole = config_to_json(Access::impl(model)->config);
  const auto read_with = [&](const char* overrides) {
    Json::Object members = *whole.get<Json::Object>();
    members.back().second = parse_json(overrides, "");
    const Json json = std::move(members);
    return guard([&] { return config_from_json(JsonField(json, "m.dw")); });
  };
  CHECK(unwrap(read_with(R"([{}, {"head_size": 48}, {"residual_scale": 0.5}])"))
            .layers[2]
            .residual.scale == 0.5F);
  require_error(read_with(R"([{}, {"streams": 4}, {}])"), ErrorCode::unsupported, "\"streams\"");
  require_error(read_with(R"([{}, {"kv_heads": 3}, {}])"), ErrorCode::corrupt, "not a multiple");
  require_error(read_with(R"([{}, {"head_size": 16}, {}])"), ErrorCode::corrupt, "a head has 16");
  require_error(read_with("[{}]"), ErrorCode::corrupt, "expected 3 entries");
}

TEST_CASE("a backend whose feed-forward operation can only add to the state runs Granite") {
  struct AddsOnly final : WrappedBackend {
    BackendFeatures features() const noexcept override {
      BackendFeatures features = WrappedBackend::features();
      features.ffn_out = false;
      return features;
    }
    Status ffn(const FfnOp& op) override {
      FfnOp plain = op;
      plain.out = nullptr;
      return inner().ffn(plain);
    }
  };
  const Model model = tiny_model(tiny_variant("granite"));
  const std::vector<Token> tokens = Random(1).tokens(20, 259);
  CHECK(same_bits(all_logits(model, tokens, {std::make_shared<AddsOnly>()}),
                  all_logits(model, tokens)));
}

}  // namespace
}  // namespace drywood::test
