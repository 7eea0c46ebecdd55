// The last steps for each matrix of calibration: rounding it, and keeping the result.
#pragma once

#include <functional>
#include <span>

#include "quantize/feedback_rounding.hpp"
#include "quantize/model_builder.hpp"
#include "quantize/sensitivity.hpp"

namespace drywood {

/// A matrix to round.
struct Fit {
  TensorId id;  ///< In the builder's model.
  FloatMatrix weights;
  std::vector<float> row_costs;  ///< As in `Sensitivities`.
  FloatMatrix fisher_blocks;     ///< As in `Sensitivities`. Empty once rows have been pruned.
  Matrix* rounded;               ///< Receives the result, but keeps its bias.
};

/// What a `Fit::rounded` points into.
struct RoundedMatrix {
  TensorId id;
  Buffer tiles;
  std::vector<float> column_factors;
  double loss = 0;  ///< The divergence to expect from it.
};

/// The mean square of each column of the weights, in which a row counts as much as its errors cost.
std::vector<float> column_energies(std::span<const Fit> fits);

/// Error feedback moves errors into the directions in which the Hessian is small. Some are small
/// only in this kind of text, and some by chance, the more so with few tokens for each column.
/// Damping keeps it from relying on those.
float damping_for(std::size_t columns, std::size_t tokens);

/// Several threads may call its const functions at once.
class MatrixFitter {
 public:
  /// The references must outlive this. With `descends`, coordinate descent follows rounding.
  MatrixFitter(const Sensitivities& sensitivities, const ModelBuilder& builder, WorkFile& work,
               std::size_t tokens, bool descends)
      : sensitivities_(sensitivities),
        builder_(builder),
        work_(work),
        tokens_(tokens),
        descends_(descends) {}

  static std::string loss_name(const TensorId& id) { return id.name() + " loss"; }

  /// How far the weights move towards those that would undo the drift.
  float correction_strength() const;
  /// The factor on each position of a sequence, in the sums for these matrices of the source.
  std::vector<float> position_weights(std::span<const TensorId> ids, std::size_t length) const;
  /// Whether the matrix needs the `even` of `Conditioning`.
  bool needs_even_groups(const TensorId& id) const;

  Fit make_fit(const TensorId& id, FloatMatrix weights, Matrix& rounded) const;
  /// `damping` is that of `hessian`. Now and then it tells `advance` how many more rows are done.
  RoundedMatrix round(const Fit& fit, const Hessian& hessian, float damping,
                      const Conditioning& conditioning, const RowOrder& order, Executor& executor,
                      const std::function<void(std::size_t)>& advance) const;
  /// Puts it in the work file.
  void store(const RoundedMatrix& rounded);
  /// The same for a tensor that stays f32, and that differs from the source's.
  void store(const TensorId& id, std::span<const float> values);

 private:
  const Sensitivities& sensitivities_;
  const ModelBuilder& builder_;
  WorkFile& work_;
  std::size_t tokens_;
  bool descends_;
};

}  // namespace drywood
