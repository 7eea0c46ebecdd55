// The libFuzzer entry points; fuzz.sh runs them.
#include <cstdint>

#include "fuzz/targets.hpp"
#include "support/files.hpp"

namespace {

drywood::test::FuzzTarget chosen;

}  // namespace

/// The last argument is the corpus: a folder that is named after the target, and gets its seeds.
extern "C" int LLVMFuzzerInitialize(const int* argc, char*** argv) {
  const std::filesystem::path corpus = (*argv)[*argc - 1];
  chosen = drywood::test::make_fuzz_target(corpus.filename().string());
  for (std::size_t i = 0; i < chosen.seeds.size(); ++i) {
    drywood::test::write_file(corpus / ("seed-" + std::to_string(i)), chosen.seeds[i]);
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  chosen.run({reinterpret_cast<const char*>(data), size});
  return 0;
}
