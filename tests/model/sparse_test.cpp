// Models of which a token needs only a part: the rest is neither read nor computed.
#include "base/access.hpp"
#include "drywood/quantizer.hpp"
#include "model/model_impl.hpp"
#include "support/bits.hpp"
#include "support/counting_backend.hpp"
#include "support/files.hpp"
#include "support/forward.hpp"
#include "support/random.hpp"
#include "support/test.hpp"
#include "support/tiny_model.hpp"

using namespace drywood;
using namespace drywood::test;

namespace {

/// A copy of the model in which one bit of a matrix is wrong.
Model with_damaged(const TinyConfig& config, const std::string& tensor) {
  const TempDir dir;
  write_tiny_model(dir / "hf", config);
  unwrap(Quantizer({.bits = 4, .effort = Effort::fast}).run(dir / "hf", dir / "m.dw"));
  Model model = unwrap(Model::open(dir / "m.dw", {.map = false}));
  const SharedBytes& bytes = Access::impl(model)->file.value().tensor(tensor);
  const_cast<std::byte&>(bytes.bytes[5]) ^= std::byte{1};
  return model;
}

Result<std::vector<float>> try_logits(const Model& model, const std::vector<Token>& tokens) {
  return guard([&] { return all_logits(model, tokens); });
}

}  // namespace

TEST_CASE("an expert is not read before a token chooses it, and is checked then") {
  const TinyConfig config = tiny_variant("granite-moe");
  const Model model = tiny_model(config);
  CHECK((model.info().experts == 5 && model.info().experts_used == 2));
  CHECK(model.info().parameters - model.info().active_parameters ==
        std::uint64_t{2} * 3 * 3 * 72 * 40);
  const auto backend = std::make_shared<CountingBackend>();
  const std::vector<float> expected = all_logits(model, std::vector<Token>{7}, {backend});
  const std::vector<ExpertWeights>& experts = Access::impl(model)->weights.layers[1].experts;
  std::size_t unread = 0;
  for (std::size_t e = 0; e < experts.size(); ++e) {
    const std::string name = format_text("layers.1.up.{}", e);
    const Model damaged = with_damaged(config, name);
    if (!backend->rows.contains(&experts[e].up)) {
      CHECK(same_bits(unwrap(try_logits(damaged, {7})), expected));
      ++unread;
    }
    require_error(try_logits(damaged, Random(1).tokens(40, 259)), ErrorCode::corrupt, name);
    require_error(damaged.verify(), ErrorCode::corrupt, name);
  }
  CHECK(unread == 3);
}

TEST_CASE("so are per-layer embeddings") {
  const Model damaged = with_damaged(tiny_variant("gemma4"), "layer_embeddings.1");
  unwrap(try_logits(damaged, {7, 255}));
  require_error(try_logits(damaged, {7, 256}), ErrorCode::corrupt, "layer_embeddings.1");
}

TEST_CASE("rows that need no logits skip the layers that share keys and values") {
  const Model model = tiny_model(tiny_variant("gemma4"));
  const std::vector<Token> tokens = Random(1).tokens(90, 259);
  const auto backend = std::make_shared<CountingBackend>();
  Sequence sequence = unwrap(unwrap(KvCache::create(model)).sequence());
  std::vector<float> logits(std::size_t{2} * 259);
  const ForwardItem item{&sequence, tokens, 2};
  unwrap(unwrap(Runner::create(model, {backend, 64})).forward({&item, 1}, logits));
  const std::vector<float> all = all_logits(model, tokens);
  CHECK(same_bits(logits, std::span(all).last(logits.size())));
  const std::vector<LayerWeights>& layers = Access::impl(model)->weights.layers;
  CHECK(backend->rows[&layers[1].key] == 90);
  CHECK((backend->rows[&layers[1].up] == 2 && backend->rows[&layers[2].query] == 2));
}

TEST_CASE("a host's backend that knows none of the newer operations runs every family") {
  class FirstReleaseBackend final : public ForwardingBackend {
   public:
    FirstReleaseBackend() : ForwardingBackend(unwrap(make_backend({.threads = 1}))) {}
    std::string_view name() const noexcept override { return "first release"; }
    BackendFeatures features() const noexcept override {
      BackendFeatures known = ForwardingBackend::features();
      known.exact = true;
      return known;
    }
    Status gate(const GateOp& op) override {
      REQUIRE(op.activation <= Activation::gelu);
      return inner().gate(op);
    }
    Status attention(const AttentionOp& op) override {
      REQUIRE((op.sinks == nullptr && op.cache.head_size <= 256));
      return inner().attention(op);
    }
    // NOLINTBEGIN(bugprone-parent-virtual-call): these are the bodies that such a backend inherits.
    Status dense(const DenseOp& op) override { return Backend::dense(op); }
    Status convolve(const ConvolutionOp& op) override { return Backend::convolve(op); }
    Status recur(const RecurrenceOp& op) override { return Backend::recur(op); }
    // NOLINTEND(bugprone-parent-virtual-call)
  };
  const Model model =
      tiny_model(tiny_variant(GENERATE("qwen3.5-moe", "lfm2", "gemma4", "gpt-oss")));
  const std::vector<Token> tokens = Random(1).tokens(9, 259);
  CHECK(same_bits(all_logits(model, tokens, {std::make_shared<FirstReleaseBackend>()}),
                  all_logits(model, tokens)));
}
