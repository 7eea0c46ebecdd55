// What a quantized model predicts while it answers the built-in requests.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "drywood/runner.hpp"
#include "quantize/progress_meter.hpp"

namespace drywood {

/// A head fitted to the model's own replies guesses far better than one fitted to other text. Whole
/// rows of logits would take gigabytes, so only those of a few thousand common tokens are kept.
class OwnReplies {
 public:
  struct Sample {
    Token token;
    std::size_t before;  ///< The row that it was drawn from.
    std::size_t after;   ///< The row that follows it.
  };

  /// Runs the model until it has given about `rows` rows of logits.
  OwnReplies(const Model& model, std::size_t rows, const std::shared_ptr<Backend>& backend,
             const ProgressMeter& meter);

  std::span<const Token> candidates() const noexcept { return candidates_; }
  std::span<const Sample> samples() const noexcept { return samples_; }
  /// Some candidates' logits in a row, less the highest of all candidates'.
  std::vector<float> logits(std::size_t row, std::span<const std::size_t> indices) const;
  /// Each candidate's probability among them, summed over the rows.
  const std::vector<double>& shares() const noexcept { return shares_; }

 private:
  void keep(std::span<const float> logits);

  std::vector<Token> candidates_;
  std::vector<std::vector<std::uint16_t>> gaps_;  // Below each row's highest, in fixed point.
  std::vector<double> shares_;
  std::vector<Sample> samples_;
};

}  // namespace drywood
