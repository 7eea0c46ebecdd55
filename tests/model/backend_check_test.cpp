// The conformance check passes right backends, and names the operation of wrong ones.
#include "drywood/backend_check.hpp"

#include <cmath>

#include "drywood/runner.hpp"
#include "support/forwarding.hpp"
#include "support/test.hpp"
#include "support/tiny_model.hpp"

namespace drywood::test {
namespace {

class FlawedBackend final : public WrappedBackend {
 public:
  enum class Flaw { last_bit, gate, keys, batches, depth, window };

  FlawedBackend(Flaw flaw, bool exact) : flaw_(flaw), exact_(exact) {}

  BackendFeatures features() const noexcept override {
    BackendFeatures features = WrappedBackend::features();
    features.exact = exact_;
    return features;
  }
  Status linear(const LinearOp& op) override {
    Status status = inner().linear(op);
    if (op.accumulate && flaw_ == Flaw::last_bit) op.out[0] = std::nextafter(op.out[0], 1e9F);
    if (op.accumulate && flaw_ == Flaw::batches && op.rows > 200)
      op.out[4 * op.weights->rows] += 99;
    return status;
  }
  Status gate(const GateOp& op) override {
    return inner().gate({op.count, op.gate, flaw_ == Flaw::gate ? nullptr : op.up, op.activation});
  }
  Status kv_write(const KvWriteOp& op) override {
    return inner().kv_write({op.cache, flaw_ == Flaw::keys ? op.values : op.keys, op.values});
  }
  Status attention(const AttentionOp& op) override {
    AttentionOp changed = op;
    if (flaw_ == Flaw::depth) changed.cache.window = 100;
    if (flaw_ == Flaw::window) changed.cache.window = 0;
    return inner().attention(changed);
  }

 private:
  Flaw flaw_;
  bool exact_;
};

TEST_CASE("the built-in backend conforms, whole or through its primitives, for every family",
          "[large]") {
  for (const std::string& name : tiny_variant_names()) {
    CAPTURE(name);
    const Model model = tiny_model(tiny_variant(name));
    unwrap(check_backend(model, unwrap(make_backend({.threads = 2})), {.depth = 70}));
    unwrap(check_backend(model, std::make_shared<WrappedBackend>(), {.depth = 0}));
  }
}

TEST_CASE("the conformance check names the operation that is wrong") {
  using Flaw = FlawedBackend::Flaw;
  const Model model = tiny_model();
  const auto check = [&](Flaw flaw, bool exact) {
    return check_backend(model, std::make_shared<FlawedBackend>(flaw, exact));
  };
  for (const bool exact : {false, true}) {
    require_error(check(Flaw::gate, exact), ErrorCode::invalid_argument, "ffn: ");
    require_error(check(Flaw::keys, exact), ErrorCode::invalid_argument, "qkv, in the pages");
    require_error(check(Flaw::batches, exact), ErrorCode::invalid_argument, "row 4");
    require_error(check(Flaw::depth, exact), ErrorCode::invalid_argument, "attention: ");
  }
  require_error(check(Flaw::last_bit, true), ErrorCode::invalid_argument,
                "must not declare itself exact");
  unwrap(check(Flaw::last_bit, false));
  require_error(check_backend(model, nullptr), ErrorCode::invalid_argument, "null");
}

TEST_CASE("the conformance check finds a window that is ignored, however long it is") {
  const Model model = tiny_model({.family = "mistral", .extra = R"("sliding_window": 1024,)"});
  const auto backend = std::make_shared<FlawedBackend>(FlawedBackend::Flaw::window, true);
  require_error(check_backend(model, backend), ErrorCode::invalid_argument, "attention: ");
}

TEST_CASE("a forwarding backend is not exact unless it says so") {
  struct Plain final : ForwardingBackend {
    using ForwardingBackend::ForwardingBackend;
    std::string_view name() const noexcept override { return "plain"; }
  };
  const auto backend = std::make_shared<Plain>(unwrap(make_backend({.threads = 1})));
  CHECK_FALSE(backend->features().exact);
  for (const std::string& name : tiny_variant_names()) {
    unwrap(Runner::create(tiny_model(tiny_variant(name), 5), {backend}));
  }
}

}  // namespace
}  // namespace drywood::test
