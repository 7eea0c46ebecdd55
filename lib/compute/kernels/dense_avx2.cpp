#include "kernels/dense_eigen.hpp"

namespace drywood::kernels {

void multiply_dense_avx2(const DenseProduct& product) { multiply_with_eigen(product); }

}  // namespace drywood::kernels
