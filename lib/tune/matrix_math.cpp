#include "tune/matrix_math.hpp"

#include <algorithm>

#include "base/checked.hpp"
#include "base/thread_pool.hpp"

namespace drywood::tune {
namespace {

using kernels::PackedProduct;

constexpr std::size_t task_rows = PackedProduct::max_rows;

}  // namespace

const kernels::FittingKernels& fitting_kernels() {
  static const kernels::FittingKernels* const fastest = kernels::runnable_fitting_kernels().front();
  return *fastest;
}

void multiply(const DenseProduct& product) { fitting_kernels().multiply(product); }

void multiply(const DenseProduct& product, Executor& executor) {
  constexpr std::size_t side = 256;
  const std::size_t across = ceil_div(product.right.columns, side);
  const std::size_t tasks = ceil_div(product.left.rows, side) * across;
  parallel_try(executor, tasks, [&](std::size_t task, std::size_t) {
    const std::size_t row = task / across * side;
    const std::size_t column = task % across * side;
    DenseProduct part = product;
    part.left.data += part.left.transposed ? row : row * part.left.stride;
    part.left.rows = std::min(side, part.left.rows - row);
    part.right.data += part.right.transposed ? column * part.right.stride : column;
    part.right.columns = std::min(side, part.right.columns - column);
    part.out += row * part.out_stride + column;
    multiply(part);
  });
}

void PackedMatrix::assign(const DenseView& values, Precision precision, Executor& executor,
                          const float* weights) {
  const std::size_t rows = round_up(values.rows, kernels::packed_rows);
  const std::size_t columns = round_up(values.columns, kernels::rotated_columns);
  const std::size_t chunks = ceil_div(columns, kernels::chunk_columns);
  const std::size_t units = columns / (precision == Precision::bits12 ? 2 : 4);
  const std::size_t bytes = checked_mul(rows, (units + 2 * chunks) * sizeof(std::int32_t));
  if (memory_.size() < bytes) {
    memory_ = Buffer(bytes);
    memory_.prefer_huge_pages();
  }
  rows_ = values.rows;
  view_ = {.precision = precision,
           .columns = columns,
           .chunks = chunks,
           .units_in_row = units,
           .units = memory_.as<std::int32_t>(),
           .scales = memory_.as<float>() + rows * units,
           .sums = memory_.as<std::int32_t>() + rows * (units + chunks)};
  const auto pack = fitting_kernels().pack;
  parallel_for(executor, rows / codec::lanes,
               [&](std::size_t strip, std::size_t) { pack(values, weights, strip, view_); });
}

void multiply(const PackedMatrix& left, const PackedMatrix& right, float* out, bool accumulate,
              Executor& executor) {
  constexpr std::size_t task_columns = 192;
  const std::size_t across = ceil_div(right.rows(), task_columns);
  const auto kernel = fitting_kernels().multiply_packed;
  const std::size_t tasks = ceil_div(left.rows(), task_rows) * across;
  parallel_for(executor, tasks, [&](std::size_t task, std::size_t) {
    const std::size_t row = task / across * task_rows;
    const std::size_t column = task % across * task_columns;
    kernel({&left.view(), row, std::min(task_rows, left.rows() - row), &right.view(), column,
            std::min(task_columns, right.rows() - column), out + row * right.rows() + column,
            right.rows(), accumulate});
  });
}

void add_gram_blocks(const PackedMatrix& values, std::size_t block, float* sums,
                     Executor& executor) {
  constexpr std::size_t band = 64;
  const std::size_t bands = ceil_div(block, band);
  const std::size_t tasks = ceil_div(values.rows(), block) * bands;
  const auto kernel = fitting_kernels().multiply_packed;
  parallel_for(executor, tasks, [&](std::size_t task, std::size_t) {
    const std::size_t first = task / bands * block;
    const std::size_t row = first + (bands - 1 - task % bands) * band;  // The longest go first.
    const std::size_t end = std::min({row + band, first + block, values.rows()});
    if (row >= end) return;
    kernel({&values.view(), row, end - row, &values.view(), first, end - first, sums + row * block,
            block, true});
  });
}

}  // namespace drywood::tune
