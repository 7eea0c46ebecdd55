// A backend around another, for the commands that measure it.
#pragma once

#include <memory>
#include <utility>

#include "drywood/backend.hpp"

namespace drywood::cli {

/// Hands on only the primitives, so the fused operations keep their default bodies.
class ForwardingBackend : public Backend {
 public:
  explicit ForwardingBackend(std::shared_ptr<Backend> inner) : inner_(std::move(inner)) {}

  std::string_view name() const noexcept override { return inner_->name(); }
  BackendFeatures features() const noexcept override { return inner_->features(); }
  Result<std::size_t> reserve(const BackendLimits& limits) override {
    return inner_->reserve(limits);
  }

  Status embed(const EmbedOp& op) override { return inner_->embed(op); }
  Status norm(const NormOp& op) override { return inner_->norm(op); }
  Status linear(const LinearOp& op) override { return inner_->linear(op); }
  Status rope(const RopeOp& op) override { return inner_->rope(op); }
  Status gate(const GateOp& op) override { return inner_->gate(op); }
  Status kv_write(const KvWriteOp& op) override { return inner_->kv_write(op); }
  Status attention(const AttentionOp& op) override { return inner_->attention(op); }

 protected:
  Backend& inner() { return *inner_; }

 private:
  std::shared_ptr<Backend> inner_;
};

}  // namespace drywood::cli
