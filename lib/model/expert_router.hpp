// Chooses each row's experts from the router's logits, and groups the rows by expert.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "model/weights.hpp"

namespace drywood {

/// A row's choice depends on its own logits alone: no row is dropped, and a tie goes to the expert
/// with the lower index. Only the constructor allocates.
class ExpertRouter {
 public:
  ExpertRouter(const ModelConfig& config, std::size_t max_rows);

  /// `logits` is [rows][experts]. Returns the experts that any row chose, in ascending order. The
  /// result is valid until the next call.
  std::span<const ExpertRows> route(const ExpertsSpec& spec, const LayerWeights& weights,
                                    std::span<const float> logits);

 private:
  struct Choice {
    std::uint32_t expert;
    float weight;
  };

  void choose(const ExpertsSpec& spec, const LayerWeights& weights, const float* logits,
              std::span<Choice> out);

  std::vector<Choice> choices_;  ///< [rows][used]
  std::vector<float> ranks_;
  std::vector<std::size_t> starts_;
  std::vector<ExpertRows::Row> rows_;
  std::vector<ExpertRows> groups_;
};

}  // namespace drywood
