// Engines whose time passes only as they compute or rest, so that a test of timing gives the same
// result on any machine.
#pragma once

#include <atomic>

#include "engine/engine_impl.hpp"

namespace drywood::test {

class SimulatedClock final : public Clock {
 public:
  /// With `skips_waits`, a wait with a time limit is over at once. Without, only `advance` ends it.
  explicit SimulatedClock(bool skips_waits = true) : skips_waits_(skips_waits) {}

  void advance(Time time) const noexcept { now_ += time; }

  /// Each reading takes a little time, so that nothing that is measured is free.
  Time now() const noexcept override { return now_ += 1e-6; }

  void wait_until(std::condition_variable& signal, Lock& lock, Time time) const noexcept override {
    if (time == never) return signal.wait(lock);
    if (skips_waits_) return advance(std::max<Time>(time - now_, 0));
    signal.wait_for(lock, std::chrono::milliseconds(1));
  }

 private:
  const bool skips_waits_;
  mutable std::atomic<Time> now_{0};
};

/// Charges a clock for each layer of each pass: mostly for reading its weights, as on a real
/// machine.
class TimedBackend final : public ForwardingBackend {
 public:
  TimedBackend(std::shared_ptr<Backend> inner, std::shared_ptr<const SimulatedClock> clock)
      : ForwardingBackend(std::move(inner)), clock_(std::move(clock)) {}

  std::string_view name() const noexcept override { return inner().name(); }
  BackendFeatures features() const noexcept override { return inner().features(); }
  Status qkv(const QkvOp& op) override { return inner().qkv(op); }
  Status ffn(const FfnOp& op) override { return inner().ffn(op); }
  Status logits(const LogitsOp& op) override { return inner().logits(op); }
  Status attention(const AttentionOp& op) override {
    clock_->advance(9 + static_cast<Time>(op.cache.rows.size()));
    return inner().attention(op);
  }

 private:
  std::shared_ptr<const SimulatedClock> clock_;
};

/// It computes on one thread. A step of one token takes 10 ms for each layer.
inline Engine simulated_engine(
    const Model& model, EngineOptions options,
    const std::shared_ptr<SimulatedClock>& clock = std::make_shared<SimulatedClock>()) {
  if (!options.backend) {
    options.backend =
        unwrap(make_backend({.isa = model.info().quantized ? "" : "reference", .threads = 1}));
  }
  options.backend = std::make_shared<TimedBackend>(options.backend, clock);
  return engine::make_engine(model, options, clock);
}

}  // namespace drywood::test
