// Times a backend's calls, and counts their bytes and multiply-adds from the operands.
#pragma once

#include "cost.hpp"
#include "unfused.hpp"

namespace drywood::cli::profile {

/// Of one position in one layer.
double position_bytes(const KvLayer& cache);

class Meter : public UnfusedBackend {
 public:
  using UnfusedBackend::UnfusedBackend;

  /// The cost of `step()`, which must make its calls to this backend on the calling thread.
  template <class Step>
  StepCost measure(const Step& step) {
    cost_ = {};
    const auto start = Clock::now();
    step();
    cost_.other_ms = ms_since(start) - cost_.ms();
    return cost_;
  }

  Status linear(const LinearOp& op) override;
  Status attention(const AttentionOp& op) override;
  Status qkv(const QkvOp& op) override;
  Status ffn(const FfnOp& op) override;
  Status logits(const LogitsOp& op) override;

 private:
  template <class Op>
  Status timed(Status (Backend::*call)(const Op&), const Op& op, Cost work, Cost& sum);

  StepCost cost_;
};

}  // namespace drywood::cli::profile
