// Times single steps over a grid of batch sizes and context lengths.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "profile/meter.hpp"

namespace drywood::profile {

struct Shape {
  std::size_t streams = 0;  ///< Sequences that decode one token.
  std::size_t prompt = 0;   ///< Tokens that one more sequence reads.
  std::size_t context = 0;  ///< What each of them holds after the step.
  bool held_out = false;    ///< The step model is tested on it, and not fitted.

  std::size_t tokens() const { return streams + prompt; }
  std::size_t sequences() const { return streams + (prompt > 0 ? 1 : 0); }
};

struct Sample {
  Shape shape{};
  StepCost cost{};    ///< Of the fastest step, because a disturbance can only slow one.
  double spread = 0;  ///< How much longer the median step took, as a share.

  double tokens_a_second() const { return 1000 * real(shape.tokens()) / cost.ms(); }
};

struct Sweep {
  std::vector<Sample> samples{};  ///< By context, and then by size.
  KvBytes kv_bytes{};
  KvType kv_type = KvType::int8;

  /// These give samples of the grid, in order. It always has prefills, and decodes of one stream.
  std::vector<Sample> prefills() const;
  std::vector<Sample> decodes(std::size_t streams) const;
  std::vector<Sample> batches(std::size_t context) const;

  /// What a decode step reads of the weights.
  double weight_bytes() const { return decodes(1).front().cost.weight_bytes(); }
  double kv_bytes_a_token() const;
  /// The context from which a step of `streams` reads more of pages than of weights, if any does.
  std::optional<std::size_t> knee(std::size_t streams) const;
  /// The median of the samples' spreads.
  double noise() const;
};

/// Fails unless the context and the pages allow the smallest sweep.
void check_room(const Model& model, const EngineOptions& engine);

Sweep run_sweep(const Model& model, const ProfileOptions& options);

}  // namespace drywood::profile
