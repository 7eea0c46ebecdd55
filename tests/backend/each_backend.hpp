// Runs an operation on the reference backend and on every kernel set.
#pragma once

#include <cstdlib>
#include <vector>

#include "backend/backends.hpp"
#include "base/thread_pool.hpp"
#include "support/bits.hpp"
#include "support/test.hpp"

namespace drywood::kernels {
extern const KernelSet emulated_vnni_kernels;
extern const KernelSet emulated_avx512_kernels;
extern const KernelSet emulated_amx_kernels;
}  // namespace drywood::kernels

namespace drywood::test {

std::size_t modelled_amx_products();

/// All that run here or, to save an emulator's time, those that DRYWOOD_TEST_ISA names.
inline std::vector<const kernels::KernelSet*> tested_kernels() {
  request_amx();
  std::vector<const kernels::KernelSet*> sets = kernels::runnable_kernels();
#ifdef DRYWOOD_EMULATED_VNNI
  if (cpu_features().avx2) {
    sets.insert(sets.end(), {&kernels::emulated_vnni_kernels, &kernels::emulated_avx512_kernels,
                             &kernels::emulated_amx_kernels});
  }
#endif
  if (const char* only = std::getenv("DRYWOOD_TEST_ISA")) {
    std::erase_if(sets, [&](const auto* set) { return std::string_view(set->name) != only; });
    REQUIRE_FALSE(sets.empty());
  }
  return sets;
}

/// `run` takes a backend and returns floats. Requires the reference's bits of each, and returns
/// them.
template <class Run>
std::vector<float> same_on_all_backends(const Run& run) {
  const std::vector<float> expected = run(*make_reference_backend(choose_executor(nullptr, 1)));
  for (const kernels::KernelSet* set : tested_kernels()) {
    for (const std::size_t threads : {1, 3}) {
      CAPTURE(set->name, threads);
      REQUIRE(same_bits(run(*make_cpu_backend(*set, choose_executor(nullptr, threads))), expected));
    }
  }
  return expected;
}

}  // namespace drywood::test
