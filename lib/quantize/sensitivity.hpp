// How much the model's predictions suffer from an error in each matrix.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "quantize/calibration_text.hpp"
#include "quantize/float_model.hpp"
#include "quantize/work_file.hpp"

namespace drywood {

/// The sensitivity of each matrix of a source. An error e in a matrix's output adds a divergence of
/// about e G eᵀ nats, where G is half the Fisher information of that output. It is measured a layer
/// at a time, and waits on disk.
class Sensitivities {
 public:
  /// Both must outlive this.
  Sensitivities(const FloatModel& source, WorkFile& work) : source_(source), work_(work) {}

  /// About how much `measure` writes to the work file.
  static std::uint64_t bytes_for(const ModelImpl& source, std::size_t tokens);

  /// Goes on from what the work file holds.
  void measure(const Sequences& sequences, const std::shared_ptr<Executor>& executor,
               const ProgressMeter& meter);

  /// Stands for the sum of a layer's experts in the next three functions.
  static TensorId mixture_id(std::size_t layer) { return {layer, "experts"}; }

  /// The diagonal of G. It is a mean over all tokens, also for an expert that few of them choose.
  std::vector<float> row_costs(const TensorId& id) const;
  /// The fraction of G that is not due to the first position of each sequence. That position's keys
  /// and values matter most, but its input is so alike in all sequences that error feedback leaves
  /// it almost no error.
  double fraction_after_first(const TensorId& id) const;
  /// The square blocks on the diagonal of G, stacked one below the other. Only their lower
  /// triangles count. Empty for the head and for an expert.
  FloatMatrix fisher_blocks(const TensorId& id) const;
  /// For a tied head: G of the table's rows where they are looked up as embeddings.
  FloatMatrix embedding_fisher() const;
  /// The divergence to expect, after error feedback, if the rounding errors were as large as the
  /// weights. It scales with their mean square. It is 0 for a table that is only looked up.
  /// Another text would choose other experts, so half of an expert's is the mean of its layer's.
  double unit_loss(const TensorId& id) const;

 private:
  class Accumulator;
  class Measurement;

  const FloatModel& source_;
  WorkFile& work_;
};

}  // namespace drywood
