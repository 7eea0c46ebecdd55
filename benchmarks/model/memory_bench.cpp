// Resident memory after opening and after running the .dw file that DRYWOOD_BENCH_MODEL names.
// It reads /proc, so it needs Linux.
#include <benchmark/benchmark.h>

#include <cstdlib>
#include <fstream>
#include <numeric>

#include "base/error.hpp"
#include "drywood/runner.hpp"

namespace drywood::bench {
namespace {

double status_megabytes(std::string_view key) {
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(key)) return std::stod(line.substr(key.size())) * 1024 / 1e6;
  }
  fail(ErrorCode::not_found, "/proc/self/status has no {}", key);
}

void memory(benchmark::State& state) {
  const char* path = std::getenv("DRYWOOD_BENCH_MODEL");
  if (path == nullptr) return state.SkipWithError("set DRYWOOD_BENCH_MODEL to a .dw file");
  const auto megabytes = [](std::uint64_t bytes) { return static_cast<double>(bytes) / 1e6; };
  const double before = status_megabytes("VmRSS:");
  std::optional<Model> model;
  while (state.KeepRunning()) model = unwrap(Model::open(path));
  state.counters["resident_share_after_open"] =
      (status_megabytes("VmRSS:") - before) / megabytes(std::filesystem::file_size(path));

  KvCache cache = unwrap(KvCache::create(*model));
  Runner runner = unwrap(Runner::create(*model));
  Sequence sequence = unwrap(cache.sequence());
  std::vector<Token> tokens(256);
  std::iota(tokens.begin(), tokens.end(), 0);
  std::vector<float> logits(model->info().vocabulary);
  for (int step = 0; step <= 32; ++step) {
    const ForwardItem item{&sequence, std::span(tokens).first(step == 0 ? tokens.size() : 1)};
    unwrap(runner.forward({&item, 1}, logits));
  }
  const double peak = status_megabytes("VmHWM:");
  const double weights = megabytes(model->info().weight_bytes);
  const double kv = megabytes(cache.info().used_pages * cache.info().page_bytes);
  state.counters["peak_MB"] = peak;
  state.counters["weights_MB"] = weights;
  state.counters["kv_MB"] = kv;
  state.counters["scratch_MB"] = megabytes(runner.working_memory());
  state.counters["peak_less_kv_over_weights"] = (peak - kv) / weights;
}

BENCHMARK(memory)->Iterations(1)->Unit(benchmark::kMillisecond);

}  // namespace
}  // namespace drywood::bench
