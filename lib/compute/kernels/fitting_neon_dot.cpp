#include "kernels/fitting_neon.hpp"

namespace drywood::kernels {

constinit const FittingKernels neon_dot_fitting = Fitting<NeonFitting>::set("neon-dot");

}  // namespace drywood::kernels
