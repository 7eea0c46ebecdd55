// What a failed forward pass leaves behind, and a host's own backend.
#include <stdexcept>

#include "support/bits.hpp"
#include "support/forward.hpp"
#include "support/forwarding.hpp"
#include "support/random.hpp"
#include "support/test.hpp"
#include "support/tiny_model.hpp"

using namespace drywood;
using namespace drywood::test;

namespace {

/// Supplies only the primitives, and can fail in the middle of a pass.
class HostBackend final : public WrappedBackend {
 public:
  std::string_view name() const noexcept override { return "host"; }
  BackendFeatures features() const noexcept override {
    return {.quantized_weights = true, .int8_kv = true};
  }
  Status attention(const AttentionOp& op) override {
    if (--calls_until_fault == 0) throw std::runtime_error("the device is gone");
    return inner().attention(op);
  }

  int calls_until_fault = -1;
};

}  // namespace

TEST_CASE("a host's backend is refused for a family that needs more than it declares") {
  for (const auto& needs : {std::pair{"mistral", "sliding windows"},
                            {"qwen3", "norms of queries"},
                            {"gpt2", "LayerNorm"}}) {
    require_error(
        Runner::create(tiny_model(tiny_variant(needs.first)), {std::make_shared<HostBackend>()}),
        ErrorCode::unsupported, needs.second);
  }
}

TEST_CASE("a cache with no room is refused") {
  const Model model = tiny_model();
  require_error(KvCache::create(model, {.context = 0}), ErrorCode::invalid_argument,
                "context: expected 1 to 2048 tokens for this model, found 0");
  require_error(KvCache::create(model, {.context = 2049}), ErrorCode::invalid_argument,
                "found 2049");
  require_error(KvCache::create(model, {.memory = 100}), ErrorCode::invalid_argument,
                "at least 9216 bytes");
  CHECK_FALSE(KvCache::create(model, {.memory = SIZE_MAX}));
  CHECK(unwrap(KvCache::create(model, {.context = 33})).info().pages == 2);
}

TEST_CASE("a failed forward pass changes nothing, and the next one works") {
  const Model model = tiny_model();
  const std::vector<Token> all = Random(1).tokens(200, 259);
  const std::span tokens(all);
  const auto backend = std::make_shared<HostBackend>();
  Runner runner = unwrap(Runner::create(model, {backend, 8}));
  KvCache cache = unwrap(KvCache::create(model, {.memory = 3 * 9216, .context = 100}));
  Sequence a = unwrap(cache.sequence());
  extend(model, runner, a, tokens.first(20));
  Sequence b = unwrap(a.fork());
  Sequence foreign = unwrap(unwrap(KvCache::create(tiny_model({.seed = 2}))).sequence());
  Sequence halves = unwrap(unwrap(KvCache::create(model, {.type = KvType::f16})).sequence());

  std::vector<float> out(259);
  const auto refused = [&](std::vector<ForwardItem> items, ErrorCode code, std::string_view words) {
    require_error(runner.forward(items, out), code, words);
    CHECK((a.size() == 20 && b.size() == 20));
    CHECK(cache.info().used_pages <= 2);  // A shared tail may have been copied.
  };
  const auto invalid = ErrorCode::invalid_argument;
  const std::vector<Token> outside{259};
  refused({{&a, tokens.first(81)}}, ErrorCode::context_full,
          "101 tokens does not fit the context of 100");
  refused({{&a, tokens.first(30)}, {&b, tokens.first(30), 0}}, ErrorCode::out_of_memory, "page");
  refused({{&a, outside}}, invalid, "found 259");
  refused({{&a, {}}}, invalid, "needs a token");
  refused({{&a, tokens.first(2), 2}}, invalid, "room for 2 x 259");
  refused({{&a, tokens.first(1)}, {&a, tokens.first(1), 0}}, invalid, "twice");
  refused({{nullptr, tokens.first(1)}}, invalid, "no sequence");
  refused({{&foreign, tokens.first(1)}}, invalid, "another model");
  refused({{&a, tokens.first(1)}, {&halves, tokens.first(1)}}, invalid, "different caches");
  refused({{&halves, tokens.first(1)}}, ErrorCode::unsupported, "\"host\" backend cannot run f16");
  backend->calls_until_fault = 3;
  refused({{&a, tokens.last(40)}}, ErrorCode::internal, "the device is gone");

  const std::vector<float> expected = all_logits(model, tokens.first(50));
  const std::vector<float> found = extend(model, runner, a, tokens.subspan(20, 30));
  CHECK(same_bits(found, std::span(expected).last(found.size())));
}
