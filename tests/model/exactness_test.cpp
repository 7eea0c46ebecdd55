// A position's logits depend only on the tokens up to it.
#include <cfenv>

#include "base/hash.hpp"
#include "drywood/quantizer.hpp"
#include "support/bits.hpp"
#include "support/files.hpp"
#include "support/forward.hpp"
#include "support/random.hpp"
#include "support/test.hpp"
#include "support/tiny_model.hpp"

using namespace drywood;
using namespace drywood::test;

namespace {

RunnerOptions on(const std::string& isa, std::size_t threads, std::size_t chunk) {
  return {unwrap(make_backend({.isa = isa, .threads = threads})), chunk};
}

void require_one_result(const Model& model, std::size_t length, KvType type) {
  const std::vector<Token> tokens = Random(1).tokens(length, model.info().vocabulary);
  const std::vector<float> expected = all_logits(model, tokens, on("reference", 2, 0), type);
  for (const std::string& isa : unwrap(available_isas())) {
    using Pair = std::pair<std::size_t, std::size_t>;
    for (const Pair& setting : {Pair{1, 1}, {3, 7}, {2, 64}, {1, length}}) {
      CAPTURE(isa, setting.first, setting.second);
      REQUIRE(same_bits(all_logits(model, tokens, on(isa, setting.first, setting.second), type),
                        expected));
    }
  }
}

/// Runs each job on one thread, as a host's executor may when its other threads are busy.
class InlineExecutor final : public Executor {
 public:
  std::size_t concurrency() const noexcept override { return 4; }
  void run(std::size_t copies, Job job, void* context) noexcept override {
    ++calls;
    while (copies-- > 0) job(context);
  }
  std::size_t calls = 0;
};

}  // namespace

TEST_CASE("logits are the same for every kernel set, thread count and chunk") {
  require_one_result(tiny_model(tiny_variant("tied-bf16-llama3"), 6), 70, KvType::int8);
  require_one_result(tiny_model(tiny_variant("biased-f16-sharded-linear"), 8), 70, KvType::f16);
}

TEST_CASE("the same holds for every family") {
  const std::string variant = GENERATE(from_range(tiny_variant_names()));
  CAPTURE(variant);
  const Model model = tiny_model(tiny_variant(variant), 4, 300);
  // Long enough for a page to leave the smaller windows.
  require_one_result(model, 75, model.info().kv_type);
}

TEST_CASE("the same holds as windows leave a segment", "[large]") {
  require_one_result(tiny_model(tiny_variant("gemma3")), 330, GENERATE(KvType::int8, KvType::f16));
}

TEST_CASE("the same holds past 1,000 tokens", "[large]") {
  require_one_result(tiny_model(), 1100, GENERATE(KvType::int8, KvType::f16));
}

TEST_CASE("the same holds for SmolLM2", "[large]") {
  const auto folder = test_model();
  if (!folder) return;
  const TempDir dir;
  unwrap(Quantizer({.effort = Effort::fast}).run(*folder, dir / "m.dw"));
  require_one_result(unwrap(Model::open(dir / "m.dw")), 12, KvType::int8);
}

// Stored pages and seeded texts rely on these bits. If a change to anything but the quantizer moves
// them, raise `arithmetic_version`.
TEST_CASE(
    "quantizing and running give the same bits on every machine, in any rounding mode of the "
    "host",
    "[emulated]") {
  std::fesetround(GENERATE(FE_TONEAREST, FE_UPWARD));
  const Model model = tiny_model();
  const std::vector<Token> tokens = Random(1).tokens(300, 259);
  const std::vector<float> bytes = all_logits(model, tokens, {}, KvType::int8);
  const std::vector<float> halves = all_logits(model, tokens, {}, KvType::f16);
  std::fesetround(FE_TONEAREST);
  CHECK(hash64(std::as_bytes(std::span(bytes))) == 0x77b4a0798c84626aU);
  CHECK(hash64(std::as_bytes(std::span(halves))) == 0x542e53536995c7a2U);
}

TEST_CASE("a host's executor gives the same logits") {
  const Model model = tiny_model();
  const std::vector<Token> tokens = Random(2).tokens(40, 259);
  const auto executor = std::make_shared<InlineExecutor>();
  CHECK(same_bits(all_logits(model, tokens, {unwrap(make_backend({.executor = executor}))}),
                  all_logits(model, tokens)));
  CHECK(executor->calls > 0);
}

TEST_CASE("a decoded token makes its threads meet five times a layer, and once for the head") {
  const Model model = tiny_model();
  const std::vector<Token> token{1};
  const auto executor = std::make_shared<InlineExecutor>();
  const RunnerOptions options{unwrap(make_backend({.executor = executor}))};
  all_logits(model, token, options);  // The first pass also checks the weights.
  executor->calls = 0;
  all_logits(model, token, options);
  CHECK(executor->calls == 5 * model.info().layers + 1);
}

TEST_CASE("batched, forked and truncated sequences give the logits that they give alone") {
  const Model model = tiny_model();
  const std::size_t width = model.info().vocabulary;
  // The first has a sequence run past 1,000 tokens beside short ones.
  const std::size_t head_start = GENERATE(1010, 0);
  Random random(head_start);
  KvCache cache = unwrap(KvCache::create(model, {.memory = 10'000'000}));
  Runner runner = unwrap(Runner::create(model, on("", 2, 48)));
  std::vector<Sequence> sequences;
  std::vector<std::vector<float>> logits(4);
  while (sequences.size() < logits.size()) sequences.push_back(unwrap(cache.sequence()));
  if (head_start > 0)
    logits[0] = extend(model, runner, sequences[0], random.tokens(head_start, width));

  for (int step = 0; step < 24; ++step) {
    const std::size_t from = random.below(4);
    const std::size_t to = head_start > 0 ? 1 : random.below(4);
    if (step % 3 == 1) {
      sequences[to] = unwrap(sequences[from].fork());
      logits[to] = logits[from];
    } else if (step % 3 == 2) {
      logits[to].resize(sequences[to].truncate(random.below(sequences[to].size() + 1)) * width);
    }
    std::vector<std::vector<Token>> tokens;
    std::vector<ForwardItem> items;
    for (Sequence& sequence : sequences) {
      tokens.push_back(random.tokens(random.below(2) == 0 ? 1 : 1 + random.below(20), width));
      items.push_back({&sequence, tokens.back(), tokens.back().size()});
    }
    std::vector<float> out(80 * width);
    unwrap(runner.forward(items, out));
    const float* next = out.data();
    for (std::size_t i = 0; i < items.size(); next += items[i++].logits * width) {
      logits[i].insert(logits[i].end(), next, next + items[i].logits * width);
    }
  }
  for (std::size_t i = 0; i < sequences.size(); ++i) {
    CHECK(same_bits(logits[i], all_logits(model, sequences[i].tokens())));
  }
  sequences.clear();
  CHECK(cache.info().used_pages == 0);
}

TEST_CASE("asking for fewer rows of logits changes none of them", "[emulated]") {
  const Model model = tiny_model();
  const std::vector<Token> tokens = Random(3).tokens(30, 259);
  const std::vector<float> expected = all_logits(model, tokens);
  KvCache cache = unwrap(KvCache::create(model));
  Sequence a = unwrap(cache.sequence());
  Sequence b = unwrap(cache.sequence());
  Sequence c = unwrap(cache.sequence());
  const std::vector<ForwardItem> items{
      {&a, tokens, 3}, {&b, tokens, 0}, {&c, std::span(tokens).first(9), 1}};
  constexpr std::size_t width = 259;
  std::vector<float> out(4 * width);
  unwrap(unwrap(Runner::create(model, {.chunk = 28})).forward(items, out));
  CHECK(same_bits(std::span(out).first(3 * width), std::span(expected).last(3 * width)));
  CHECK(same_bits(std::span(out).last(width), std::span(expected).subspan(8 * width, width)));
}
