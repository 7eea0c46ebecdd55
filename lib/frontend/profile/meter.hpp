// Times a backend's calls, and counts their bytes and multiply-adds from the operands.
#pragma once

#include <map>
#include <random>

#include "drywood/backend.hpp"
#include "profile/cost.hpp"

namespace drywood::profile {

/// Runs another backend's primitives only. No result changes, so it passes for that backend.
class UnfusedBackend : public ForwardingBackend {
 public:
  using ForwardingBackend::ForwardingBackend;

  std::string_view name() const noexcept override { return inner().name(); }
  BackendFeatures features() const noexcept override { return inner().features(); }
};

/// The KV bytes of one position in one layer.
double position_bytes(const KvLayer& cache);

class Meter : public UnfusedBackend {
 public:
  using UnfusedBackend::UnfusedBackend;

  /// The cost of `step()`, which must make its calls to this backend on the calling thread.
  template <class Step>
  StepCost measure(const Step& step) {
    cost_ = {};
    const auto start = steady_time();
    step();
    cost_.other_ms = ms_since(start) - cost_.ms();
    return cost_;
  }

  Status linear(const LinearOp& op) override;
  Status attention(const AttentionOp& op) override;
  Status dense(const DenseOp& op) override;
  Status convolve(const ConvolutionOp& op) override;
  Status recur(const RecurrenceOp& op) override;
  Status qkv(const QkvOp& op) override;
  Status ffn(const FfnOp& op) override;
  Status experts(const ExpertsOp& op) override;
  Status logits(const LogitsOp& op) override;

 private:
  template <class Op>
  Status timed(Status (Backend::*call)(const Op&), const Op& op, Cost work, Cost& sum);

  StepCost cost_;
};

/// For each sliding window (0 is none), the bytes that a token takes in the layers that have it.
using KvBytes = std::map<std::size_t, double>;

/// Reaches a long context in a moment, by writing random keys and values instead of computing them.
class Filler final : public Meter {
 public:
  using Meter::Meter;

  /// During `passes()`, a layer only writes its pages and zeroes its states. Returns the bytes
  /// written.
  template <class Passes>
  KvBytes fill(const Passes& passes) {
    written_.clear();
    filling_ = true;
    passes();
    filling_ = false;
    return written_;
  }

  Status linear(const LinearOp& op) override;
  Status kv_write(const KvWriteOp& op) override;
  Status attention(const AttentionOp& op) override;
  Status dense(const DenseOp& op) override;
  Status convolve(const ConvolutionOp& op) override;
  Status recur(const RecurrenceOp& op) override;
  Status qkv(const QkvOp& op) override;
  Status ffn(const FfnOp& op) override;
  Status experts(const ExpertsOp& op) override;

 private:
  bool filling_ = false;
  std::minstd_rand random_;
  std::vector<float> noise_;
  KvBytes written_;
};

}  // namespace drywood::profile
