// How much the model's predictions suffer from an error in each matrix.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "quantize/calibration_text.hpp"
#include "quantize/float_model.hpp"

namespace drywood {

/// An error e in a matrix's output adds a divergence of about e G eᵀ nats, where G is half of the
/// Fisher information. All is empty for a table that is only looked up.
struct Sensitivity {
  std::vector<float> prices;  ///< G's diagonal.
  /// The trace of G at each token of the text.
  std::vector<float> tokens;
  /// For a tied head: G of the state that the table's rows become when they are looked up.
  Grid lookups;
  /// The divergence to expect, after feedback, from rounding errors as large as the weights.
  double exposure = 0;
};

/// For each matrix of a source, by its place in the source's list. It is measured a layer at a
/// time, and what is large waits on disk.
class Sensitivities {
 public:
  /// Claims its room on disk in the folder of `output`. `source` must outlive this.
  Sensitivities(const FloatModel& source, std::size_t tokens, const std::filesystem::path& output);

  /// From the gradients of `copy`, a quantized form of the source, on at most `tokens` tokens.
  void measure(const Model& copy, const Sequences& sequences,
               const std::shared_ptr<Executor>& executor, const ProgressMeter& meter);

  const Sensitivity& operator[](std::size_t index) const { return all_[index]; }
  /// Square blocks along G's diagonal, one below the other. Empty for the head.
  Grid blocks(std::size_t index) const;

 private:
  class Tally;
  class Probe;

  const FloatModel& source_;
  std::vector<Sensitivity> all_;
  std::vector<std::uint64_t> offsets_;  ///< Of each matrix's blocks, and of their end.
  ScratchFile blocks_;
  std::unique_ptr<ScratchFile> states_;  ///< Each layer's input, until the measuring is done.
};

}  // namespace drywood
