// The model and the requests that the engine's benchmarks share. Any failure ends the program.
#pragma once

#include <benchmark/benchmark.h>

#include <chrono>
#include <cstddef>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "drywood/engine.hpp"

namespace drywood::bench {

using Clock = std::chrono::steady_clock;

inline double ms_since(Clock::time_point start) {
  return Milliseconds(Clock::now() - start).count();
}

[[noreturn]] void give_up(const std::string& message);

template <class T>
T value_of(Result<T> result) {
  if (!result) give_up(result.error().message);
  return *std::move(result);
}

/// From the file that an environment variable names.
Model model_named_by(const char* variable);
/// That of DRYWOOD_BENCH_MODEL.
const Model& bench_model();

/// By nearest rank; `share` is above 0 and up to 1.
double percentile(std::vector<double> values, double share);

/// An engine for `bench_model` without speculation, which has served one request.
Engine warm_engine(EngineOptions options = {});

/// Appends random tokens, of which the first differs from that of the calls just before.
std::vector<Token> fresh_tokens(std::size_t count, std::vector<Token> prefix = {});

/// Greedy, and exactly `max_tokens` long.
Request request(std::vector<Token> prompt, std::size_t max_tokens);

/// Waits for a reply that must succeed.
void finish(Reply& reply);
/// Submits all at once, and returns the milliseconds until the last has finished.
double run_all(Engine& engine, const std::vector<Request>& requests);

/// Requests that decode for as long as this lives. All have begun when the constructor returns.
class Streams {
 public:
  Streams(Engine& engine, std::size_t count);
  ~Streams();

  /// The milliseconds between pieces of text of one stream, over all streams, since the last call.
  std::vector<double> take_gaps();

 private:
  std::mutex mutex_;
  std::vector<double> gaps_;
  std::vector<Reply> replies_;
};

/// For benchmarks that take their own samples and report them as counters.
inline void once(benchmark::internal::Benchmark* registered) {
  registered->Iterations(1)->UseRealTime()->Unit(benchmark::kSecond);
}

}  // namespace drywood::bench
