// A row's bits depend only on its tokens and its adapter.
#include <atomic>

#include "adapter/fixture.hpp"
#include "support/allocator.hpp"
#include "support/bits.hpp"
#include "support/forwarding.hpp"
#include "support/random.hpp"

namespace drywood::test {
namespace {

std::atomic<long> allocations{0};

/// As a host wrote it for release 0.1: it has the primitives and the features of that time.
class OldBackend final : public ForwardingBackend {
 public:
  OldBackend() : ForwardingBackend(unwrap(make_backend({.threads = 1}))) {}
  std::string_view name() const noexcept override { return "old"; }
  Status linear(const LinearOp& op) override {
    return inner().linear({op.weights, op.rows, op.in, op.out, op.accumulate});
  }
};

/// It copies all of the inner backend's features, and only the first release's members of a
/// product.
class CopyingBackend final : public WrappedBackend {
 public:
  Status linear(const LinearOp& op) override {
    return inner().linear({op.weights, op.rows, op.in, op.out, op.accumulate});
  }
};

std::vector<std::shared_ptr<Backend>> every_backend() {
  std::vector<std::shared_ptr<Backend>> backends{std::make_shared<OldBackend>(),
                                                 std::make_shared<CopyingBackend>()};
  for (const std::string& isa : unwrap(available_isas())) {
    backends.push_back(unwrap(make_backend({.isa = isa, .threads = 1})));
  }
  backends.push_back(unwrap(make_backend({.threads = 3})));
  return backends;
}

/// Runs five streams in seeded steps of all sizes, and compares each with itself alone on the
/// reference backend. Most rows need no logits, and so are dropped in the last layer.
void check_mixed_steps(const Model& model, std::string_view variant) {
  constexpr std::size_t length = 40;
  const std::size_t vocabulary = model.info().vocabulary;
  const Adapter a = unwrap(TinyAdapter(variant, 1).open(model));
  const Adapter b = unwrap(TinyAdapter(variant, 2).open(model));
  const std::vector<Adapter> adapters{a, {}, b, a, a};
  const RunnerOptions reference{unwrap(make_backend({.isa = "reference", .threads = 1}))};
  Random random(5);
  std::vector<std::vector<Token>> tokens;
  std::vector<std::vector<float>> expected;
  for (const Adapter& adapter : adapters) {
    tokens.push_back(random.tokens(length, vocabulary));
    expected.push_back(logits_under(model, adapter, tokens.back(), length, reference));
  }
  for (const std::shared_ptr<Backend>& backend : every_backend()) {
    INFO(std::string(backend->name()));
    Runner runner = unwrap(Runner::create(model, {backend, 8 + random.below(60)}));
    KvCache cache = unwrap(KvCache::create(model, {.memory = std::size_t{16} << 20}));
    std::vector<Sequence> sequences;
    sequences.reserve(adapters.size());
    for (const Adapter& adapter : adapters) sequences.push_back(unwrap(cache.sequence(adapter)));
    for (const std::size_t most : {1, 30, 1, 2, 6}) {
      std::vector<ForwardItem> items;
      std::vector<float> wanted;
      for (std::size_t i = random.below(2) * 3; i < sequences.size(); ++i) {
        const std::size_t end = sequences[i].size() + 1 + random.below(most);
        items.push_back({&sequences[i],
                         std::span(tokens[i]).first(end).subspan(sequences[i].size()),
                         random.below(4) != 0 ? 1U : 0U});
        const auto row = std::span(expected[i])
                             .subspan((end - 1) * vocabulary, items.back().logits * vocabulary);
        wanted.insert(wanted.end(), row.begin(), row.end());
      }
      std::vector<float> logits(wanted.size());
      const long before = allocations;
      const Status status = runner.forward(items, logits);
      const long made = allocations - before;
      unwrap(status);
      REQUIRE(made == 0);
      REQUIRE(same_bits(logits, wanted));
    }
  }
}

}  // namespace

bool allocation_fails() noexcept { return allocations++ < 0; }

TEST_CASE("rows with different adapters and with none share a step, and keep their bits") {
  for (const char* variant : {"plain", "gpt2", "granite-mamba", "qwen3.5", "gemma4"}) {
    INFO(variant);
    check_mixed_steps(tiny_model(tiny_variant(variant)), variant);
  }
}

TEST_CASE("an adapter's rows keep their bits where a long step is cut into bands") {
  const Model model = tiny_model();
  const Adapter adapter = unwrap(TinyAdapter("plain", 1).open(model));
  const std::vector<Token> tokens = Random(3).tokens(203, model.info().vocabulary);
  const auto logits = [&](std::size_t threads, std::size_t chunk) {
    return logits_under(model, adapter, tokens, tokens.size(),
                        {unwrap(make_backend({.threads = threads})), chunk});
  };
  const std::vector<float> expected = logits(1, 7);
  for (const std::size_t threads : {1, 3, 40}) CHECK(same_bits(logits(threads, 256), expected));
}

TEST_CASE("adapters are as exact over conditioned weights with long spans") {
  const TempDir dir;
  write_tiny_model(dir / "base");
  write_file(dir / "text.txt", read_file("adapter/golden.json").substr(0, 8000));
  const Quantizer quantizer({.threads = 1, .text = dir / "text.txt", .text_tokens = 512});
  unwrap(quantizer.run(dir / "base", dir / "model.dw"));
  check_mixed_steps(unwrap(Model::open(dir / "model.dw")), "plain");
}

TEST_CASE("a sequence's fork keeps its adapter, and its snapshot serves only that adapter") {
  const Model model = tiny_model();
  const Adapter a = unwrap(TinyAdapter("plain", 1).open(model));
  const Adapter b = unwrap(TinyAdapter("plain", 2).open(model));
  const std::vector<Token> tokens = golden_tokens(model);
  Runner runner = unwrap(Runner::create(model));
  KvCache cache = unwrap(KvCache::create(model));
  const auto extend = [&](Sequence& sequence, std::size_t end) {
    std::vector<float> logits(model.info().vocabulary);
    const ForwardItem item{&sequence, std::span(tokens).first(end).subspan(sequence.size())};
    unwrap(runner.forward({&item, 1}, logits));
    return logits;
  };
  Sequence first = unwrap(cache.sequence(a));
  extend(first, 35);
  Sequence fork = unwrap(first.fork());
  const std::vector<std::byte> snapshot = unwrap(fork.save());
  CHECK(same_bits(extend(fork, 40), logits_under(model, a, tokens, 1)));
  for (const Adapter& adapter : {a, b, Adapter()}) {
    Sequence restored = unwrap(runner.restore(cache, snapshot, adapter));
    CHECK(same_bits(extend(restored, 40), logits_under(model, adapter, tokens, 1)));
  }
}

}  // namespace drywood::test
