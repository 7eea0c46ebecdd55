// Lets a host's backend run any model, even if it predates the weights or operations of version 2.
#include <algorithm>

#include "backend/backends.hpp"
#include "base/error.hpp"
#include "codec/weights.hpp"

namespace drywood {
namespace {

/// A fused operation that the host cannot run is split into primitives, so that the host still
/// computes all of them that it can.
class FallbackBackend final : public ForwardingBackend {
 public:
  explicit FallbackBackend(const std::shared_ptr<Backend>& host)
      : ForwardingBackend(host),
        host_(host->features()),
        built_in_(unwrap(make_backend(options_for(host)))) {}

  std::string_view name() const noexcept override { return inner().name(); }
  BackendFeatures features() const noexcept override {
    BackendFeatures all = host_;
    all.version_2_weights = all.version_2_operations = true;
    return all;
  }

  Result<std::size_t> reserve(const BackendLimits& limits) override {
    return guard(
        [&] { return unwrap(inner().reserve(limits)) + unwrap(built_in_->reserve(limits)); });
  }

  Status embed(const EmbedOp& op) override { return choose(has({op.table})).embed(op); }
  Status linear(const LinearOp& op) override { return choose(has({op.weights})).linear(op); }
  Status rope(const RopeOp& op) override { return choose(has_heads(op.head_size)).rope(op); }
  Status gate(const GateOp& op) override { return choose(has(op.activation)).gate(op); }
  Status kv_write(const KvWriteOp& op) override {
    return guard([&] { unwrap(for_pages(op.cache, has_heads(op.cache.head_size)).kv_write(op)); });
  }
  Status attention(const AttentionOp& op) override {
    const bool plain =
        op.sinks == nullptr && std::ranges::none_of(op.cache.rows, &KvRow::lookahead);
    const bool known = has_heads(op.cache.head_size) && (plain || host_.version_2_operations);
    return guard([&] { unwrap(for_pages(op.cache, known).attention(op)); });
  }

  Status qkv(const QkvOp& op) override {
    const bool whole =
        has({op.query, op.key, op.value}) && has(op.norm) && has_heads(op.cache.head_size);
    return whole ? inner().qkv(op) : Backend::qkv(op);
  }
  Status ffn(const FfnOp& op) override {
    const bool whole = has({op.gate, op.up, op.down}) && has(op.norm) && has(op.activation);
    return whole ? inner().ffn(op) : Backend::ffn(op);
  }
  Status experts(const ExpertsOp& op) override {
    const auto known = [&](const ExpertRows& one) { return has({one.gate, one.up, one.down}); };
    const bool whole = has(op.activation) && std::ranges::all_of(op.experts, known);
    return whole ? inner().experts(op) : Backend::experts(op);
  }
  Status logits(const LogitsOp& op) override {
    return has({op.head}) && has(op.norm) ? inner().logits(op) : Backend::logits(op);
  }

 private:
  static BackendOptions options_for(const std::shared_ptr<Backend>& host) {
    Executor* shared = host->shared_executor();
    if (shared == nullptr) return {.threads = 1};
    return {.executor = std::shared_ptr<Executor>(host, shared)};
  }

  bool has(std::initializer_list<const Matrix*> matrices) const noexcept {
    return host_.version_2_weights || std::ranges::none_of(matrices, [](const Matrix* matrix) {
             return matrix != nullptr && codec::needs_version_2(*matrix);
           });
  }
  bool has(Activation activation) const noexcept {
    return host_.version_2_operations || activation <= Activation::gelu;
  }
  bool has(const Norm& norm) const noexcept {
    return host_.version_2_operations || !norm.gain.empty();
  }
  bool has_heads(std::size_t size) const noexcept {
    return host_.version_2_operations || size <= max_version_1_head_size;
  }

  Backend& choose(bool host_can) const { return host_can ? inner() : *built_in_; }

  /// Only the reference backend has f32 pages.
  Backend& for_pages(const KvLayer& cache, bool host_can) {
    if (host_can || cache.type != KvType::f32) return choose(host_can);
    if (!reference_) reference_ = unwrap(make_backend({.isa = "reference", .threads = 1}));
    return *reference_;
  }

  BackendFeatures host_;
  std::shared_ptr<Backend> built_in_;
  std::shared_ptr<Backend> reference_;
};

}  // namespace

std::shared_ptr<Backend> with_version_2_fallback(std::shared_ptr<Backend> backend) {
  const BackendFeatures features = backend->features();
  if (features.version_2_weights && features.version_2_operations) return backend;
  return std::make_shared<FallbackBackend>(backend);
}

}  // namespace drywood
