#include <algorithm>
#include <cmath>
#include <numeric>
#include <thread>

#include "base/file.hpp"
#include "base/hash.hpp"
#include "drywood/engine.hpp"
#include "drywood/runner.hpp"
#include "embedder/fixtures.hpp"
#include "format/json.hpp"
#include "support/bits.hpp"
#include "support/tiny_model.hpp"

namespace drywood::test {
namespace {

double dot_of(std::span<const float> a, std::span<const float> b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

double cosine_of(std::span<const float> a, std::span<const float> b) {
  return dot_of(a, b) / std::sqrt(dot_of(a, a) * dot_of(b, b));
}

}  // namespace

TEST_CASE("float embedders give what sentence-transformers gives") {
  const Json json = read_json_file("embedder/golden.json");
  const JsonField golden(json, "golden.json");
  const std::vector<std::string> texts = golden["texts"].strings_or_none();
  for (const std::string_view name : tiny_embedder_names) {
    const TinyEmbedder tiny(name);
    const Embedder embedder = unwrap(Embedder::open(tiny.folder.path(), {.threads = 2}));
    for (const auto& [prompt, wanted] : golden[name].members()) {
      INFO(std::string(name) << ' ' << std::string(prompt));
      std::vector<float> found;
      if (embedder.info().reranks) {
        found = unwrap(embedder.rerank(golden["query"].string(), texts, {.truncate = true})).scores;
      } else {
        const Embeddings vectors =
            unwrap(embedder.embed(texts, {.prompt = std::string(prompt), .truncate = true}));
        CHECK(vectors.truncated == 1);
        for (std::size_t i = 0; i < vectors.values.size(); ++i) {
          if (i % vectors.dimensions % 4 == 0) found.push_back(vectors.values[i]);
        }
      }
      const std::vector<JsonField> values = wanted.items();
      REQUIRE(found.size() == values.size());
      double worst = 0;
      for (std::size_t i = 0; i < found.size(); ++i)
        worst = std::max(worst, std::abs(found[i] - values[i].number()));
      CHECK(worst < 5e-5);
    }
  }
}

TEST_CASE("the default file keeps a cosine of 0.999, and the model's settings") {
  const std::vector<std::string> texts = random_texts(30, 120);
  for (const std::string_view name : {"bert", "bert_modes", "qwen3_embedding", "embedding_gemma"}) {
    INFO(std::string(name));
    const TinyEmbedder tiny(name);
    const Embedder exact = unwrap(Embedder::open(tiny.folder.path(), {.threads = 1}));
    const Embedder rounded =
        unwrap(Embedder::create(tiny.quantized({.threads = 1}), {.threads = 1}));
    CHECK(rounded.info().prompts == std::vector<std::string>{"query", "document", "topic"});
    const Embeddings a = unwrap(exact.embed(texts, {.truncate = true}));
    const Embeddings b = unwrap(rounded.embed(texts, {.truncate = true}));
    CHECK(a.tokens == b.tokens);
    for (std::size_t i = 0; i < texts.size(); ++i) CHECK(cosine_of(a[i], b[i]) >= 0.999);
  }
}

TEST_CASE("a result has the same bits alone, batched, on any threads and with any kernels") {
  const std::vector<std::string> texts = random_texts(24, 120);
  std::vector<std::string> isas = unwrap(available_isas());
  isas.emplace_back("reference");
  for (const std::string_view name : tiny_embedder_names) {
    INFO(std::string(name));
    const Model model = TinyEmbedder(name).quantized();
    const Embedder one = unwrap(Embedder::create(model, {.threads = 1}));
    std::vector<float> alone;
    for (const std::string& text : texts)
      std::ranges::copy(results_of(one, {&text, 1}), std::back_inserter(alone));
    CHECK(same_bits(results_of(one, texts), alone));
    for (const std::string& isa : isas) {
      INFO(isa);
      CHECK(same_bits(
          results_of(unwrap(Embedder::create(model, {.threads = 3, .isa = isa})), texts), alone));
    }
  }
}

TEST_CASE("every CPU makes the same file, and the same vectors with it", "[emulated]") {
  std::vector<float> all;
  const std::vector<std::string> texts = random_texts(6, 120);
  for (const std::string_view name : tiny_embedder_names) {
    const Effort effort = name == "bert" ? Effort::balanced : Effort::fast;
    const Model model = TinyEmbedder(name).quantized({.effort = effort, .threads = 2});
    std::ranges::copy(results_of(unwrap(Embedder::create(model, {.threads = 2})), texts),
                      std::back_inserter(all));
  }
  CHECK(to_hex(hash128(std::as_bytes(std::span(all)))) == "2def73ce99bfe7a3e261cd12b3c61069");
}

TEST_CASE("threads may share an embedder") {
  const Embedder embedder =
      unwrap(Embedder::create(TinyEmbedder("bert").quantized(), {.threads = 2}));
  const std::vector<std::string> texts = random_texts(400, 100);
  const std::vector<float> wanted = results_of(embedder, texts);
  const std::size_t width = embedder.info().dimensions;
  std::array<std::vector<float>, 4> found;
  std::vector<std::thread> threads;
  for (std::size_t i = 0; i < found.size(); ++i) {
    threads.emplace_back(
        [&, i] { found[i] = results_of(embedder, std::span(texts).subspan(133 * i)); });
  }
  for (std::thread& thread : threads) thread.join();
  for (std::size_t i = 0; i < found.size(); ++i)
    CHECK(same_bits(found[i], std::span(wanted).subspan(133 * i * width)));
}

TEST_CASE("an embedder reports progress, stops when asked, and refuses before it works") {
  const Embedder embedder =
      unwrap(Embedder::create(TinyEmbedder("bert").quantized(), {.threads = 1}));
  std::vector<std::string> texts = random_texts(500, 80);
  std::vector<std::uint64_t> seen;
  const auto watch = [&](const Progress& now) {
    return seen.push_back(now.done), now.total == 500;
  };
  CHECK(unwrap(embedder.embed(texts, {.progress = watch})).size() == 500);
  CHECK(seen.size() > 2);
  CHECK(std::ranges::is_sorted(seen));
  CHECK(seen.back() == 500);
  require_error(
      embedder.embed(texts, {.progress = [](const Progress& now) { return now.done == 0; }}),
      ErrorCode::cancelled, "of 500");

  seen.clear();
  texts.back() = std::string(95, '?');
  require_error(embedder.embed(texts, {.progress = watch}), ErrorCode::context_full,
                "text 500 of 500 has 97 tokens");
  CHECK(seen.empty());
  const Embeddings cut =
      unwrap(embedder.embed({texts.back(), std::string(94, '?')}, {.truncate = true}));
  CHECK(cut.truncated == 1);
  CHECK(same_bits(cut[0], cut[1]));
}

TEST_CASE("between the layers of a long text, a query passes and the host may cancel") {
  const TinyEmbedder tiny("embedding_gemma");
  tiny.change("config.json", "embeddings\":128", "embeddings\":2048");
  tiny.change("sentence_bert_config.json", "96", "2048");
  const Model model = tiny.quantized();
  const Embedder embedder = unwrap(Embedder::create(model, {.threads = 2}));
  const std::vector<std::string> texts{std::string(1100, 'a'), "oak"};
  std::size_t reports = 0;
  std::vector<float> query;
  const auto ask = [&](const Progress& /*now*/) {
    std::thread([&] { query = results_of(embedder, {&texts[1], 1}); }).join();
    return ++reports != 6;
  };
  const Embeddings vectors = unwrap(embedder.embed(texts, {.progress = ask}));
  CHECK(reports == 4);
  CHECK(same_bits(vectors[1], query));
  require_error(embedder.embed(texts, {.progress = ask}), ErrorCode::cancelled, "after 0 of 2");
  CHECK(same_bits(results_of(embedder, texts), vectors.values));
  CHECK(same_bits(
      results_of(unwrap(Embedder::create(model, {.threads = 1, .isa = "portable"})), texts),
      vectors.values));
}

TEST_CASE("an embedder takes tokens, prompts and fewer dimensions") {
  const Embedder embedder =
      unwrap(Embedder::create(TinyEmbedder("bert").quantized(), {.threads = 1}));
  const Embeddings whole = unwrap(embedder.embed({"find: oak"}));
  CHECK(same_bits(unwrap(embedder.embed({"oak"}, {.prompt = "query"})).values, whole.values));
  std::vector<std::vector<Token>> lists{
      unwrap(embedder.model().tokenizer().encode("find: oak", {.add_special = true}))};
  CHECK(same_bits(unwrap(embedder.embed(lists)).values, whole.values));
  CHECK(whole.tokens == lists[0].size());
  const Embeddings part = unwrap(embedder.embed({"find: oak"}, {.dimensions = 10}));
  CHECK(std::abs(dot_of(part[0], part[0]) - 1) < 1e-6);
  CHECK(cosine_of(part[0], whole[0].first(10)) > 1 - 1e-6);
  CHECK(unwrap(embedder.embed(std::vector<std::string>())).size() == 0);

  require_error(embedder.embed({"oak"}, {.dimensions = 49}), ErrorCode::invalid_argument,
                "1 to 48");
  require_error(embedder.embed({"oak"}, {.prompt = "qery"}), ErrorCode::invalid_argument,
                "\"topic\"");
  require_error(embedder.embed(lists, {.prompt = "query"}), ErrorCode::invalid_argument, "prompt");
  for (const Token token : {-1, 80}) {
    lists[0] = {token};
    require_error(embedder.embed(lists), ErrorCode::invalid_argument, "0 to 79");
  }
  lists[0].clear();
  require_error(embedder.embed(lists), ErrorCode::invalid_argument, "no tokens");
  lists[0].resize(97);
  require_error(embedder.embed(lists, {.truncate = true}), ErrorCode::context_full, "97 tokens");
}

TEST_CASE("a ranking orders the documents, and keeps equal ones as they came") {
  const Embedder reranker = unwrap(
      Embedder::create(TinyEmbedder("bert_reranker").quantized({.threads = 1}), {.threads = 1}));
  std::vector<std::string> documents = random_texts(20, 60);
  documents[15] = documents[4];
  const Ranking ranking = unwrap(reranker.rerank("oak", documents));
  REQUIRE(ranking.order.size() == 20);
  for (std::size_t i = 1; i < 20; ++i)
    CHECK(ranking.scores[ranking.order[i - 1]] >= ranking.scores[ranking.order[i]]);
  CHECK(std::ranges::find(ranking.order, 4U) + 1 == std::ranges::find(ranking.order, 15U));
  require_error(reranker.rerank(std::string(94, '?'), documents), ErrorCode::context_full,
                "document 1 of 20");
}

TEST_CASE("a model of the wrong kind is refused with the remedy") {
  constexpr ErrorCode unsupported = ErrorCode::unsupported;
  const TinyEmbedder tiny("bert");
  const Model vectors = tiny.quantized();
  const Model scores = TinyEmbedder("bert_reranker").quantized();
  require_error(Engine::create(vectors), unsupported, "Use it to embed");
  require_error(Runner::create(scores), unsupported, "Use it to rerank");
  require_error(unwrap(Embedder::create(vectors)).rerank("a", {}), unsupported, "cross-encoder");
  require_error(unwrap(Embedder::create(scores)).embed({"a"}), unsupported, "Use it to rerank");
  require_error(Embedder::create(tiny_model()), unsupported, "a language model");
  require_error(Quantizer({.prune_ffn = 0.5}).run(tiny.folder.path(), tiny.folder / "x.dw"),
                ErrorCode::invalid_argument, "prune_ffn");
  std::filesystem::remove(tiny.folder / "modules.json");
  require_error(Embedder::open(tiny.folder.path()), unsupported, "modules.json");
}

}  // namespace drywood::test
