// How much the model's predictions suffer from an error in each matrix.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "quantize/calibration_text.hpp"
#include "quantize/float_model.hpp"

namespace drywood {

/// An error e in a matrix's output adds a divergence of about e G eᵀ nats, where G is half the
/// Fisher information of that output. Everything is empty for a table that is only looked up.
struct Sensitivity {
  std::vector<float> row_costs;  ///< The diagonal of G.
  /// The trace of G at each token of the text.
  std::vector<float> token_costs;
  /// For a tied head: G of the table's rows where they are looked up as embeddings.
  FloatMatrix embedding_fisher;
  /// The divergence to expect, after error feedback, if the rounding errors were as large as the
  /// weights. It scales with their mean square.
  double unit_loss = 0;
};

/// The sensitivity of each matrix of a source. It is measured a layer at a time, and the large
/// parts wait on disk.
class Sensitivities {
 public:
  /// Claims its room on disk in the folder of `output`. `source` must outlive this.
  Sensitivities(const FloatModel& source, std::size_t tokens, const std::filesystem::path& output);

  /// Measures the gradients of `proxy`, a quantized copy of the source, on at most `tokens` tokens.
  void measure(const Model& proxy, const Sequences& sequences,
               const std::shared_ptr<Executor>& executor, const ProgressMeter& meter);

  const Sensitivity& operator[](const TensorId& id) const {
    return all_[matrix_index(source_.model(), id)];
  }
  /// The square blocks on the diagonal of G, stacked one below the other. Empty for the head.
  FloatMatrix fisher_blocks(const TensorId& id) const;

 private:
  class Accumulator;
  class Measurement;

  const FloatModel& source_;
  std::vector<Sensitivity> all_;
  std::vector<std::uint64_t> offsets_;  ///< Where each matrix's blocks start, and then their end.
  ScratchFile blocks_;
  std::unique_ptr<ScratchFile> states_;  ///< Each layer's input, until the measuring is done.
};

}  // namespace drywood
