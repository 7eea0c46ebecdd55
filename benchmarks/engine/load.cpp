#include "load.hpp"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <string>
#include <utility>

namespace drywood::bench {

void give_up(const std::string& message) {
  std::fflush(stdout);
  std::fprintf(stderr, "bench_engine: %s\n", message.c_str());
  std::_Exit(1);
}

Model model_named_by(const char* variable) {
  const char* path = std::getenv(variable);
  if (path == nullptr) give_up(std::string("set ") + variable + " to a .dw file");
  return value_of(Model::open(path));
}

const Model& bench_model() {
  static const Model model = model_named_by("DRYWOOD_BENCH_MODEL");
  return model;
}

double percentile(std::vector<double> values, double share) {
  if (values.empty()) give_up("a benchmark took no samples");
  std::sort(values.begin(), values.end());
  const auto rank = static_cast<std::size_t>(std::ceil(share * static_cast<double>(values.size())));
  return values[rank - 1];
}

Engine warm_engine(EngineOptions options) {
  options.speculate = false;
  Engine engine = value_of(Engine::create(bench_model(), options));
  run_all(engine, {request(fresh_tokens(8), 2)});
  return engine;
}

std::vector<Token> fresh_tokens(std::size_t count, std::vector<Token> prefix) {
  static std::mt19937 random(1);
  static std::size_t calls = 0;
  const std::size_t vocabulary = bench_model().info().vocabulary;
  for (std::size_t i = 0; i < count; ++i) {
    prefix.push_back(static_cast<Token>((i == 0 ? calls++ : random()) % vocabulary));
  }
  return prefix;
}

Request request(std::vector<Token> prompt, std::size_t max_tokens) {
  return {.tokens = std::move(prompt),
          .options = {.max_tokens = max_tokens,
                      .sampling = {.temperature = 0.0F, .repetition_penalty = 1.0F},
                      .ignore_eos = true}};
}

void finish(Reply& reply) {
  if (const Status& status = reply.wait().status; !status) give_up(status.error().message);
}

double run_all(Engine& engine, const std::vector<Request>& requests) {
  const auto start = Clock::now();
  std::vector<Reply> replies;
  replies.reserve(requests.size());
  for (const Request& each : requests) replies.push_back(engine.submit(each));
  for (Reply& reply : replies) finish(reply);
  return ms_since(start);
}

Streams::Streams(Engine& engine, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) {
    // A model goes on counting, so that every token has text and arrives as a piece.
    Request counting = request({}, bench_model().info().context);
    for (std::size_t n = 10 * i; n < 10 * i + 4; ++n) counting.prompt += std::to_string(n) + ", ";
    counting.options.on_text = [this, last = Clock::now()](std::string_view) mutable {
      const std::lock_guard lock(mutex_);
      gaps_.push_back(ms_since(last));
      last = Clock::now();
    };
    replies_.push_back(engine.submit(std::move(counting)));
  }
  for (Reply& reply : replies_) reply.next();
  for (Reply& reply : replies_) reply.next();
}

Streams::~Streams() {
  for (Reply& reply : replies_) {
    if (reply.done()) give_up("a stream ended before its benchmark; the context is too short");
  }
}

std::vector<double> Streams::take_gaps() {
  const std::lock_guard lock(mutex_);
  return std::exchange(gaps_, {});
}

}  // namespace drywood::bench

BENCHMARK_MAIN();
