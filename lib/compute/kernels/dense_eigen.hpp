// The body of each `multiply_dense_*`. Every file that includes this renames Eigen differently.
#pragma once

#include "base/compiler.hpp"

DRYWOOD_ALLOW_UNDEFINED_LANES

#include <Eigen/Core>

#include "kernels/dense.hpp"

namespace drywood::kernels {
namespace {

template <int Order>
auto as_eigen(const DenseView& view) {
  using Stored = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Order>;
  return Eigen::Map<const Stored, 0, Eigen::OuterStride<>>(
      view.data, static_cast<Eigen::Index>(view.rows), static_cast<Eigen::Index>(view.columns),
      Eigen::OuterStride<>(static_cast<Eigen::Index>(view.stride)));
}

template <int RightOrder>
void multiply_in_order(const DenseProduct& product) {
  using Rows = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  const auto left = as_eigen<Eigen::RowMajor>(product.left);
  const auto right = as_eigen<RightOrder>(product.right);
  Eigen::Map<Rows, 0, Eigen::OuterStride<>> out(
      product.out, left.rows(), right.cols(),
      Eigen::OuterStride<>(static_cast<Eigen::Index>(product.out_stride)));
  if (!product.accumulate) out.setZero();
  out.noalias() += product.factor * left * right;
}

inline void multiply_with_eigen(const DenseProduct& product) {
  (product.right.transposed ? multiply_in_order<Eigen::ColMajor>
                            : multiply_in_order<Eigen::RowMajor>)(product);
}

}  // namespace
}  // namespace drywood::kernels
