// Matrix products from memory, each as a share of the machine's limit. The limit is measured next
// to every repetition, and the counters are medians.
#include <benchmark/benchmark.h>

#include <algorithm>
#include <chrono>

#include "base/error.hpp"
#include "base/thread_pool.hpp"
#include "limits/limits.hpp"
#include "support/random_matrix.hpp"

namespace drywood::bench {
namespace {

template <class Work>
double seconds_of(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double median_of(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return values[values.size() / 2];
}

/// Arguments: bits, rows of activations, columns, and whether the levels and spans are those of a
/// calibrated file rather than a fast one.
void matmul(benchmark::State& state) {
  const WeightFormat format = codec::quantized_format(static_cast<int>(state.range(0)));
  const auto rows = static_cast<std::size_t>(state.range(1));
  const auto columns = static_cast<std::size_t>(state.range(2));
  // Layer-sized matrices: a few rows take 400 MB of them, far more than any cache holds.
  test::Random random(1);
  test::RandomMatrix model(format, 2560, columns, random);
  model.view.levels = default_codebook;
  if (state.range(3) != 0) {
    for (std::int8_t& level : model.view.levels) level = static_cast<std::int8_t>(level / 2);
    model.view.span = 128;
  }
  const std::size_t count =
      std::max<std::size_t>(1, 400'000'000 / model.layout.bytes / (1 + rows / 8));
  const Buffer memory(count * model.layout.bytes);
  std::vector<Matrix> matrices(count, model.view);
  for (std::size_t i = 0; i < count; ++i) {
    std::byte* at = memory.data() + i * model.layout.bytes;
    std::memcpy(at, model.bytes.data(), model.layout.bytes);
    codec::attach_tiles(matrices[i], at);
  }
  const std::vector<float> in = random.reals(rows * columns);
  std::vector<float> out(rows * model.view.rows);
  const auto pool = choose_executor(nullptr, 0);
  const auto backend = unwrap(make_backend({.executor = pool}));

  const auto bytes = static_cast<double>(memory.size());
  const auto products = static_cast<double>(count * rows * model.view.rows * columns);
  const bool memory_bound = rows == 1;
  std::vector<double> ours;
  std::vector<double> limits;
  std::vector<double> shares;
  while (state.KeepRunning()) {
    const double limit = memory_bound ? limits::read_bandwidth(memory.bytes(), pool->concurrency())
                                      : limits::int8_peak(pool->concurrency());
    const double seconds = seconds_of([&] {
      for (const Matrix& matrix : matrices)
        unwrap(backend->linear({&matrix, rows, in.data(), out.data()}));
    });
    state.SetIterationTime(seconds);
    ours.push_back((memory_bound ? bytes : products) / seconds);
    limits.push_back(limit);
    shares.push_back(ours.back() / limit);
  }
  const std::string unit = memory_bound ? "GB/s" : "GMAC/s";
  state.counters[unit] = median_of(ours) / 1e9;
  state.counters["limit_" + unit] = median_of(limits) / 1e9;
  state.counters["share"] = median_of(shares);
}

BENCHMARK(matmul)
    ->ArgNames({"bits", "rows", "columns", "calibrated"})
    ->ArgsProduct({{4}, {1, 2, 4, 8, 256}, {960}, {0, 1}})
    ->ArgsProduct({{4}, {1, 256}, {2048}, {0}})
    ->ArgsProduct({{6, 8}, {1, 256}, {960}, {0}})
    ->Iterations(11)
    ->UseManualTime()
    ->Unit(benchmark::kMillisecond);

}  // namespace
}  // namespace drywood::bench
