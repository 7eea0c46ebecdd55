#include "kernels/neon_dot.hpp"

namespace drywood::kernels {

constinit const KernelSet neon_dot_kernels = make_kernel_set<NeonDot>("neon-dot");

}  // namespace drywood::kernels
