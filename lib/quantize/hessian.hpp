// The Hessian of a matrix's squared output error: an error e in a row of weights costs e H eᵀ,
// where H is the sum of x xᵀ over the inputs x.
#pragma once

#include <span>
#include <vector>

#include "quantize/group_matrix.hpp"

namespace drywood {

/// The damped H, factored as L D Lᵀ in blocks of one group of columns, with identities on the
/// diagonal of L. The groups are permuted, and a slot is a position in the new order. Rounding goes
/// from the last slot to the first, and the groups that are still floats compensate for each error.
/// An error in slot p therefore costs only e D(p) eᵀ. This is the LDL form of GPTQ (Chee et al.,
/// 2023).
class Hessian {
 public:
  /// `sums` is H, and `damping` is a fraction of its typical diagonal entry. `energies` has the
  /// mean square of each column of the weights. The groups with the largest weights and inputs are
  /// rounded first, while the most others can still compensate.
  Hessian(const FloatMatrix& sums, float damping, std::span<const float> energies,
          Executor& executor);

  std::size_t columns() const noexcept { return diagonal_.size(); }
  std::size_t slots() const noexcept { return groups_.size(); }
  std::size_t group_in(std::size_t slot) const noexcept { return groups_[slot]; }
  /// The diagonal of H, without the damping.
  std::span<const float> diagonal() const noexcept { return diagonal_; }
  const GroupMatrix& block(std::size_t slot) const noexcept { return blocks_[slot]; }
  /// The part of L below a slot's block. It maps the errors of all later slots to a shift of this
  /// slot's weights.
  DenseView feedback(std::size_t slot) const;

  /// A copy of some rows with their groups in the order of the slots, and zeros after them.
  FloatMatrix permute(const FloatMatrix& matrix, std::span<const std::size_t> rows) const;

  /// weights += factor * right H⁻¹.
  void add_solution(const FloatMatrix& right, float factor, FloatMatrix& weights,
                    Executor& executor) const;

 private:
  bool factorize(const FloatMatrix& sums, float damping, Executor& executor);

  std::vector<float> diagonal_;
  std::vector<std::size_t> groups_;
  std::vector<GroupMatrix> blocks_;
  std::vector<FloatMatrix> inverses_;  ///< The inverses of the blocks of D.
  FloatMatrix upper_;                  ///< Lᵀ.
};

/// The arguments are those of `Hessian`.
FloatMatrix damped_inverse(const FloatMatrix& sums, float damping, Executor& executor);

}  // namespace drywood
