// Lets a host's backend that predates weight format version 2 run any model.
#include <algorithm>

#include "backend/backends.hpp"
#include "base/error.hpp"
#include "codec/weights.hpp"

namespace drywood {
namespace {

bool any_needs_version_2(std::initializer_list<const Matrix*> matrices) noexcept {
  return std::ranges::any_of(matrices, [](const Matrix* matrix) {
    return matrix != nullptr && codec::needs_version_2(*matrix);
  });
}

/// A fused operation that has such a matrix is split into primitives, so that the host still
/// computes all of them but the products with that matrix.
class FallbackBackend final : public ForwardingBackend {
 public:
  explicit FallbackBackend(const std::shared_ptr<Backend>& host)
      : ForwardingBackend(host), built_in_(unwrap(make_backend(threads_of(host)))) {}

  std::string_view name() const noexcept override { return inner().name(); }
  BackendFeatures features() const noexcept override {
    BackendFeatures all = inner().features();
    all.version_2_weights = true;
    return all;
  }

  Result<std::size_t> reserve(const BackendLimits& limits) override {
    return guard(
        [&] { return unwrap(inner().reserve(limits)) + unwrap(built_in_->reserve(limits)); });
  }

  Status embed(const EmbedOp& op) override { return backend_for(op.table).embed(op); }
  Status linear(const LinearOp& op) override { return backend_for(op.weights).linear(op); }

  Status qkv(const QkvOp& op) override {
    return any_needs_version_2({op.query, op.key, op.value}) ? Backend::qkv(op) : inner().qkv(op);
  }
  Status ffn(const FfnOp& op) override {
    return any_needs_version_2({op.gate, op.up, op.down}) ? Backend::ffn(op) : inner().ffn(op);
  }
  Status logits(const LogitsOp& op) override {
    return any_needs_version_2({op.head}) ? Backend::logits(op) : inner().logits(op);
  }

 private:
  static BackendOptions threads_of(const std::shared_ptr<Backend>& host) {
    Executor* shared = host->shared_executor();
    if (shared == nullptr) return {.threads = 1};
    return {.executor = std::shared_ptr<Executor>(host, shared)};
  }

  Backend& backend_for(const Matrix* matrix) const {
    return codec::needs_version_2(*matrix) ? *built_in_ : inner();
  }

  std::shared_ptr<Backend> built_in_;
};

}  // namespace

std::shared_ptr<Backend> with_version_2_fallback(std::shared_ptr<Backend> backend) {
  if (backend->features().version_2_weights) return backend;
  return std::make_shared<FallbackBackend>(backend);
}

}  // namespace drywood
