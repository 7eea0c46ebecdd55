// Repairs a pruned model by training its weights, as floats, to predict what the whole model does.
#pragma once

#include <array>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "drywood/runner.hpp"
#include "quantize/float_model.hpp"
#include "quantize/work_file.hpp"
#include "tune/training_pass.hpp"

namespace drywood {

/// Takes Newton steps with Kronecker-factored curvature, as in K-FAC (Martens and Grosse, 2015), on
/// the matrices of the FFNs. The first sequences only measure that curvature. The weights after a
/// number of steps depend neither on the CPU nor on the threads.
class Distiller {
 public:
  static constexpr std::size_t measuring_steps = 16;

  /// Both models are quantized. Every sequence has `length` tokens.
  Distiller(const Model& teacher, const Model& student, std::size_t length,
            const std::shared_ptr<Executor>& executor);
  ~Distiller();

  /// `rate` is at most 1, and should fall
  /// to 0 by the last step. After an exception the distiller is unusable.
  void step(std::span<const Token> tokens, float rate);

  bool is_finite() const;
  /// Ends the training, and frees its memory. The result must not outlive the distiller.
  FloatModel finish();

  /// The curvature is not saved, so a distiller that has loaded the weights measures it again.
  void save(WorkFile& work, std::size_t step) const;
  /// Returns the step that they were saved with, or 0 if `work` has no whole set of weights.
  std::size_t load(const WorkFile& work);

 private:
  class Whitener;
  struct Trained;

  std::shared_ptr<ModelImpl> decode(const Model& student);
  void update(Trained& matrix, std::size_t rows, const float* in, const float* d_out);

  Executor& executor_;
  std::vector<FloatMatrix> weights_;  ///< In the order of the student's matrices.
  std::shared_ptr<ModelImpl> student_;
  std::map<const std::byte*, std::unique_ptr<Trained>> trained_;  ///< By the weights' address.
  Runner teacher_;
  KvCache cache_;
  tune::PackedProducts products_;
  tune::TrainingPass pass_;
  tune::PackedMatrix left_;
  tune::PackedMatrix right_;
  std::vector<float> direction_;
  std::vector<float> gradient_;
  std::array<std::vector<Token>, 8> recent_;
  std::size_t first_new_ = 1;  ///< The first position of this step that trains.
  std::size_t steps_ = 0;
  double measured_loss_ = 0;  ///< The mean over the measuring steps.
  float step_size_ = 0;
};

}  // namespace drywood
