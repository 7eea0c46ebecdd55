#include "kernels/fitting_neon.hpp"

namespace drywood::kernels {

constinit const FittingKernels neon_fitting = Fitting<NeonFitting>::set("neon");

}  // namespace drywood::kernels
