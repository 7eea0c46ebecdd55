// Sequences of models with recurrent layers.
#include "base/access.hpp"
#include "base/hash.hpp"
#include "model/model_impl.hpp"
#include "support/bits.hpp"
#include "support/counting_backend.hpp"
#include "support/forward.hpp"
#include "support/random.hpp"
#include "support/test.hpp"
#include "support/tiny_model.hpp"

using namespace drywood;
using namespace drywood::test;

TEST_CASE("states survive any mix of appends, drafts, forks, snapshots and failures") {
  const std::string variant = GENERATE("qwen3.5", "lfm2-moe", "granite-mamba", "gemma4");
  const std::size_t chunk = GENERATE(5, 100);
  CAPTURE(variant, chunk);
  const Model model = tiny_model(tiny_variant(variant));
  constexpr std::size_t width = 259;
  Random random(chunk);
  // Every sequence is a prefix of one of two texts, whose logits are known.
  const std::vector<Token> texts[] = {random.tokens(420, width), random.tokens(420, width)};
  const std::vector<float> known[] = {all_logits(model, texts[0]), all_logits(model, texts[1])};
  const auto backend = std::make_shared<CountingBackend>();
  Runner runner = unwrap(Runner::create(model, {backend, chunk}));
  KvCache cache = unwrap(KvCache::create(model, {.memory = 100'000'000}));
  std::vector<Sequence> sequences;
  while (sequences.size() < 4) sequences.push_back(unwrap(cache.sequence()));

  for (std::size_t step = 0; step < 24; ++step) {
    std::vector<ForwardItem> items;
    std::vector<float> expected;
    for (std::size_t i = 0; i < sequences.size(); ++i) {
      if (sequences[i].size() > 300) sequences[i].truncate(0);
      const std::size_t size = sequences[i].size();
      const std::size_t count = 1 + random.below(std::array{1, 12, 12, 110}[random.below(4)]);
      const std::size_t logits = random.below(std::min<std::size_t>(count, 40) + 1);
      items.push_back({&sequences[i], std::span(texts[i % 2]).subspan(size, count), logits});
      const float* end = known[i % 2].data() + (size + count) * width;
      expected.insert(expected.end(), end - logits * width, end);
    }
    std::vector<float> found(expected.size());
    if (step % 4 == 1) {
      backend->calls_left = random.below(8);
      REQUIRE_FALSE(runner.forward(items, found));
    }
    unwrap(runner.forward(items, found));
    REQUIRE(same_bits(found, expected));

    const std::size_t i = random.below(sequences.size());
    if (step % 3 == 0) sequences[i] = unwrap(sequences[(i + 2) % 4].fork());
    if (step % 3 == 1) sequences[i] = unwrap(runner.restore(cache, unwrap(sequences[i].save())));
    if (step % 3 == 0) continue;
    const std::size_t back = std::min(items[i].tokens.size(), random.below(33));
    sequences[i].truncate(sequences[i].size() - back);
  }
  sequences.clear();
  CHECK(cache.info().used_pages == 0);
}

TEST_CASE("going back 32 tokens computes no token again, and further back keeps nothing") {
  const Model model = tiny_model(tiny_variant(GENERATE("qwen3.5-moe", "lfm2")));
  const std::vector<Token> tokens = Random(1).tokens(200, 259);
  const std::vector<float> known = all_logits(model, tokens);
  const auto backend = std::make_shared<CountingBackend>();
  Runner runner = unwrap(Runner::create(model, {backend}));
  KvCache cache = unwrap(KvCache::create(model));
  Sequence sequence = unwrap(cache.sequence());
  extend(model, runner, sequence, std::span(tokens).first(100));
  const Matrix* first_output = &Access::impl(model)->weights.layers[0].output;
  for (std::size_t size = 100; size < 180; size += 7) {
    extend(model, runner, sequence, Random(size).tokens(1, 259));
    REQUIRE(sequence.truncate(sequence.size() - 1) == size);
    REQUIRE(sequence.truncate(size - 31) == size - 31);
    backend->rows.clear();
    const auto again = std::span(tokens).subspan(size - 31, 38);
    REQUIRE(same_bits(extend(model, runner, sequence, again),
                      std::span(known).subspan((size - 31) * 259, again.size() * 259)));
    REQUIRE(backend->rows[first_output] == again.size());
  }
  CHECK(cache.info().used_pages == cache.info().state_pages + 6);
  CHECK(sequence.truncate(50) == 0);
  CHECK(cache.info().used_pages == 0);
}

TEST_CASE("a snapshot of a state holds nothing of its pages' last owner") {
  const Model model = tiny_model(tiny_variant("granite-mamba"));
  Runner runner = unwrap(Runner::create(model));
  KvCache cache = unwrap(KvCache::create(model));
  const auto snapshot = [&](std::uint64_t seed, std::size_t size) {
    Sequence sequence = unwrap(cache.sequence());
    extend(model, runner, sequence, Random(seed).tokens(size, 259));
    return unwrap(sequence.save());
  };
  const std::vector<std::byte> first = snapshot(1, 70);
  snapshot(2, 190);
  CHECK((snapshot(1, 70) == first));
}

TEST_CASE("a cache too small for one sequence's states says what it needs") {
  const Model model = tiny_model(tiny_variant("qwen3.5"));
  const KvCacheInfo info = unwrap(KvCache::create(model)).info();
  const std::size_t least = (info.state_pages + 1) * info.page_bytes;
  require_error(KvCache::create(model, {.memory = least - 1}), ErrorCode::invalid_argument,
                std::to_string(least));
}

// As in exactness_test.cpp, stored pages and seeded texts rely on these bits.
TEST_CASE("experts, states and sinks give the same bits on every machine", "[emulated]") {
  std::vector<float> logits;
  for (const char* variant : {"qwen3.5-moe", "granite-mamba", "lfm2-moe", "gpt-oss", "gemma4"}) {
    const auto own = all_logits(tiny_model(tiny_variant(variant)), Random(1).tokens(36, 259));
    logits.insert(logits.end(), own.begin(), own.end());
  }
  CHECK(hash64(std::as_bytes(std::span(logits))) == 0x35bde4bc976acd6aU);
}
