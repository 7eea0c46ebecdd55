#include <iostream>
#include <string>
#include <vector>

#include "base/error.hpp"
#include "runs.hpp"

namespace drywood::bench {
namespace {

// Settings are chosen with --tuning, whose seeds and questions the published figures never use.
constexpr const char* usage = R"(usage: bench_router simulation [--tuning]
       bench_router chats MODEL.dw
       bench_router escalation SMALL.dw LARGE.dw [--tuning]
)";

bool run(std::vector<std::string> words) {
  const bool tuning = std::erase(words, "--tuning") != 0;
  const auto asks = [&](const char* name, std::size_t models) {
    return words.size() == models + 1 && words[0] == name;
  };
  const auto model = [&](std::size_t i) { return unwrap(Model::open(words[i])); };
  if (asks("simulation", 0)) {
    simulate_replicas(tuning ? 101 : 11);
  } else if (asks("chats", 1) && !tuning) {
    hold_chats(model(1));
  } else if (asks("escalation", 2)) {
    escalate(model(1), model(2), make_questions(tuning ? 60 : 300, tuning));
  } else {
    return false;
  }
  return true;
}

}  // namespace
}  // namespace drywood::bench

int main(int argc, char** argv) {
  using namespace drywood;
  const Result<bool> understood = guard([&] { return bench::run({argv + 1, argv + argc}); });
  if (!understood) {
    std::cerr << "bench_router: " << understood.error().message << '\n';
    return 1;
  }
  if (*understood) return 0;
  std::cerr << bench::usage;
  return 2;
}
