#include "kernels/avx512.hpp"

namespace drywood::kernels {

constinit const KernelSet avx512_vnni_kernels = make_kernel_set<Avx512Vnni>("avx512-vnni");

}  // namespace drywood::kernels
