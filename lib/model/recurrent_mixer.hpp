// The part of a recurrent layer that reads and writes a sequence's memory: its convolution and its
// recurrence, over the logged rows that are replayed and then over the new ones.
#pragma once

#include <span>
#include <vector>

#include "kv/recurrent_memory.hpp"
#include "model/elementwise_ops.hpp"
#include "model/weights.hpp"

namespace drywood {

/// Only the constructor allocates.
class RecurrentMixer {
 public:
  /// Room for the replayed and the new rows, of which there may be `capacity`.
  struct Buffers {
    float* keys = nullptr;  ///< Queries and keys, in the order of the convolution's channels.
    float* values = nullptr;
    float* decays = nullptr;
    float* strengths = nullptr;
  };

  /// One layer, and its new rows. A plain convolution has no decays or strengths.
  struct Step {
    const LayerSpec& layer;
    const LayerWeights& weights;
    const kv::StateLayout::Layer* places;  ///< Null if no pass has a memory.
    const float* in = nullptr;             ///< [rows][channels]
    const float* decays = nullptr;
    const float* strengths = nullptr;
    float* out = nullptr;
  };

  static std::size_t capacity(std::size_t max_rows) noexcept { return max_rows + kv::max_replay; }

  /// All must outlive it.
  RecurrentMixer(const ModelConfig& config, Backend& backend, ElementwiseOps& elementwise,
                 const Buffers& buffers, std::size_t max_rows);

  /// The step has the rows of `passes`, one after another.
  void mix(const Step& step, std::span<const kv::StatePass> passes);

 private:
  void list_rows(const Step& step, const kv::StatePass& pass, std::size_t first_row);
  void convolve(const Step& step, std::size_t first, std::size_t channels, float* out);
  void recur(const Step& step, float* out);
  static void save_history(const Step& step, const kv::StatePass& pass, const float* const* rows);
  static void log(const Step& step, const kv::StatePass& pass, std::size_t first_row);

  Backend& backend_;
  ElementwiseOps& elementwise_;
  const Buffers& buffers_;
  std::size_t capacity_;
  std::vector<float> zeros_;  ///< The history before a sequence's first token.

  // These describe the passes that are computed together.
  std::vector<const float*> rows_;  ///< For each pass: its history, its replayed and its new rows.
  std::vector<const float*> windows_;  ///< What each row's convolution reads.
  std::vector<const float*> decays_;
  std::vector<const float*> strengths_;
  std::vector<StateRun> runs_;
};

}  // namespace drywood
