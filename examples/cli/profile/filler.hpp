// Reaches a long context in a moment, by writing random keys and values instead of computing them.
#pragma once

#include <map>
#include <random>
#include <vector>

#include "meter.hpp"

namespace drywood::cli::profile {

/// For each sliding window (0 is none), the bytes that a token takes in the layers that have it.
using KvBytes = std::map<std::size_t, double>;

class Filler final : public Meter {
 public:
  using Meter::Meter;

  /// During `passes()`, a layer only writes its pages. Returns the bytes written.
  template <class Passes>
  KvBytes fill(const Passes& passes) {
    written_.clear();
    filling_ = true;
    passes();
    filling_ = false;
    return written_;
  }

  Status linear(const LinearOp& op) override { return filling_ ? Status() : Meter::linear(op); }
  Status ffn(const FfnOp& op) override { return filling_ ? Status() : Meter::ffn(op); }
  Status attention(const AttentionOp& op) override {
    return filling_ ? Status() : Meter::attention(op);
  }

  Status qkv(const QkvOp& op) override {
    if (!filling_) return Meter::qkv(op);
    const KvLayer& cache = op.cache;
    while (noise_.size() < cache.rows.size() * cache.heads * cache.head_size) {
      noise_.push_back(std::uniform_real_distribution<float>(-1, 1)(random_));
    }
    written_[cache.window] += real(cache.rows.size()) * position_bytes(cache);
    return kv_write({cache, noise_.data(), noise_.data()});
  }

 private:
  bool filling_ = false;
  std::minstd_rand random_;
  std::vector<float> noise_;
  KvBytes written_;
};

}  // namespace drywood::cli::profile
