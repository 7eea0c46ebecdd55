// Runs an operation on the reference backend and on every kernel set.
#pragma once

#include <vector>

#include "drywood/backend.hpp"
#include "support/bits.hpp"
#include "support/test.hpp"

namespace drywood::test {

/// `run` takes a backend and returns floats. Requires the reference's bits of each, and returns
/// them.
template <class Run>
std::vector<float> same_on_all_backends(const Run& run) {
  const std::vector<float> expected =
      run(*unwrap(make_backend({.isa = "reference", .threads = 1})));
  for (const std::string& isa : unwrap(available_isas())) {
    for (const std::size_t threads : {1, 3}) {
      CAPTURE(isa, threads);
      const auto backend = unwrap(make_backend({.isa = isa, .threads = threads}));
      REQUIRE(backend->name() == isa);
      REQUIRE(same_bits(run(*backend), expected));
    }
  }
  return expected;
}

}  // namespace drywood::test
