// A tiny model in a file, and ways to damage what an engine holds and computes.
#pragma once

#ifndef _WIN32
#include <sys/mman.h>
#endif

#include "base/access.hpp"
#include "base/memory.hpp"
#include "drywood/kv_cache.hpp"
#include "drywood/quantizer.hpp"
#include "engine/fixture.hpp"
#include "model/model_impl.hpp"
#include "os/process.hpp"
#include "support/files.hpp"
#include "support/random.hpp"
#include "support/simulated_time.hpp"

namespace drywood::test {

/// The weights of `shared_model`, in a file that stays.
struct ModelFile {
  ModelFile() {
    write_tiny_model(folder.path(), {.layers = 1});
    unwrap(Quantizer({.effort = Effort::fast, .threads = 1}).run(folder.path(), path));
  }
  Model open(bool map) const { return unwrap(Model::open(path, {.map = map})); }

  TempDir folder;
  std::filesystem::path path = folder / "tiny.dw";
};

#ifndef _WIN32  // The suites that damage weights are not built there.
/// In a mapped file this changes the process's view, and not the disk.
inline void flip(const void* start, std::size_t bit) {
  auto* byte = const_cast<std::byte*>(static_cast<const std::byte*>(start)) + bit / 8;
  const std::size_t lead = reinterpret_cast<std::uintptr_t>(byte) % os::page_size();
  REQUIRE(mprotect(byte - lead, lead + 1, PROT_READ | PROT_WRITE) == 0);
  *byte ^= std::byte{1} << bit % 8;
}

/// Scales the first logit by a power of two, and leaves it finite.
inline void damage_head(const Model& model) {
  flip(Access::impl(model)->weights.head.row_scales, 26);
}
#endif

/// Lets a test see the pages, and change what an operation has written.
class FaultyBackend final : public WrappedBackend {
 public:
  std::function<void(std::span<float>)> after_any;
  std::function<void(std::span<float>)> after_logits;
  std::function<void(const KvLayer&)> before_attention;

  Status embed(const EmbedOp& op) override {
    return touch(inner().embed(op), op.out, op.tokens.size() * op.table->columns);
  }
  Status norm(const NormOp& op) override {
    return touch(inner().norm(op), op.out, op.rows * op.norm.gain.size());
  }
  Status linear(const LinearOp& op) override {
    return touch(inner().linear(op), op.out, op.rows * op.weights->rows);
  }
  Status rope(const RopeOp& op) override {
    return touch(inner().rope(op), op.data, op.rows * op.heads * op.head_size);
  }
  Status gate(const GateOp& op) override { return touch(inner().gate(op), op.gate, op.count); }
  Status attention(const AttentionOp& op) override {
    if (before_attention) before_attention(op.cache);
    return touch(inner().attention(op), op.out,
                 op.cache.rows.size() * op.heads * op.cache.head_size);
  }
  Status logits(const LogitsOp& op) override {
    Status status = Backend::logits(op);
    if (after_logits) after_logits({op.out, op.rows * op.head->rows});
    return status;
  }

 private:
  Status touch(Status status, float* out, std::size_t count) const {
    if (after_any) after_any({out, count});
    return status;
  }
};

/// Stepped by the test on a simulated clock unless it has a store, with no sensors unless it names
/// some.
inline Engine checked_engine(
    const Model& model, EngineOptions options,
    const std::shared_ptr<SimulatedClock>& clock = std::make_shared<SimulatedClock>()) {
  options.own_thread = false;
  if (options.health.sensors == HealthOptions().sensors) options.health.sensors.clear();
  if (options.store.tiers.empty()) return simulated_engine(model, options, clock);
  options.threads = 1;
  return unwrap(Engine::create(model, options));  // Stores answer in real time.
}

inline Completion unchecked(const Model& model, Request request) {
  return checked_engine(model, {.speculate = false, .health = {.checks = Checks::off}})
      .submit(std::move(request))
      .wait();
}

inline std::uint64_t all_faults(const Engine& engine) {
  const HealthStats health = engine.stats().health;
  return health.weight_faults + health.page_faults + health.arithmetic_faults;
}

inline Request random_request(Random& random, std::size_t prompt, std::size_t reply) {
  return {.tokens = random.tokens(prompt, 259), .options = sampled(reply, random.below(1000))};
}

}  // namespace drywood::test
