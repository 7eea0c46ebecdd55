// Runs each fuzz target on its seeds, on what fuzzing once found, and on seeded mutations.
#include "fuzz/targets.hpp"
#include "support/files.hpp"
#include "support/random.hpp"
#include "support/test.hpp"

using namespace drywood::test;

namespace {

std::string mutated(std::string input, Random& random) {
  for (std::size_t edits = 1 + random.below(2); edits > 0 && !input.empty(); --edits) {
    const std::size_t at = random.below(input.size());
    switch (random.below(4)) {
      case 0: input[at] = static_cast<char>(random.below(256)); break;
      case 1: input[at] = static_cast<char>('0' + random.below(10)); break;
      case 2: input.erase(at, random.below(8)); break;
      default: input.insert(at, input.substr(random.below(input.size()), random.below(8)));
    }
  }
  return input;
}

}  // namespace

TEST_CASE("readers accept or refuse damaged input cleanly") {
  const std::string name = GENERATE("safetensors", "dw", "gguf", "tokenizer", "jinja", "page",
                                    "snapshot", "schema", "regex", "grammar", "turn");
  CAPTURE(name);
  const FuzzTarget target = make_fuzz_target(name);
  REQUIRE(target.run(target.seeds.front()));

  for (const auto& finding : std::filesystem::directory_iterator("fuzz/findings")) {
    if (!finding.path().filename().string().starts_with(name + "-")) continue;
    CAPTURE(finding.path());
    REQUIRE_NOTHROW(target.run(read_file(finding.path())));
  }

  Random random(1);
  constexpr int rounds = 500;
  int accepted = 0;
  for (int round = 0; round < rounds; ++round) {
    CAPTURE(round);
    if (target.run(mutated(target.seeds[random.below(target.seeds.size())], random))) ++accepted;
  }
  // Otherwise the mutations would test only the first check, or none.
  CHECK(accepted > 0);
  CHECK(accepted < rounds);
}
