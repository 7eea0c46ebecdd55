// Eigen for small matrices and row arithmetic, under a name of our own: the linker must not merge
// it with a host's copy, which may have been built for another CPU.
#pragma once

#define Eigen drywood_eigen
#define EIGEN_DONT_PARALLELIZE

#include <Eigen/Cholesky>
#include <Eigen/Core>
