#include "generation.hpp"

#include <cmath>

#include "failure.hpp"
#include "models.hpp"

namespace drywood::cli {
namespace {

double to_the_microsecond(Milliseconds time) { return std::round(time.count() * 1000) / 1000; }

}  // namespace

EngineOptions engine_options(const Options& options, EngineOptions engine) {
  const ComputeOptions& compute = options.compute;
  engine.backend = open_backend(compute);
  engine.context = compute.context;
  engine.kv_memory = compute.kv_memory;
  engine.kv_type = compute.kv_type;
  engine.chunk = compute.chunk;
  engine.memory = compute.memory;
  engine.speculate = options.draft != "off";
  const bool names_model = engine.speculate && options.draft != "lookup";
  if (options.draft.empty()) fail<UsageError>("--draft: expected off, lookup or a MODEL");
  if (names_model && compute.use_float) fail<UsageError>("--float excludes --draft MODEL");
  // With its own context: where that is shorter, it guesses only within it.
  if (names_model) engine.draft_model = open_model(options.draft, {.threads = compute.threads});
  apply_health(options.health, engine);
  apply_store(options.store, engine);
  return engine;
}

Engine start_engine(const Options& options, EngineOptions engine) {
  engine = engine_options(options, std::move(engine));
  return need(Engine::create(open_model(options.model, options.compute), engine));
}

const char* finish_name(Finish finish) {
  switch (finish) {
    case Finish::stop: return "stop";
    case Finish::length: return "length";
    case Finish::repetition: return "repetition";
    case Finish::cancelled: return "cancelled";
    default: return "error";
  }
}

Record timings_record(const Timings& timings) {
  return Record()
      .add("queue", to_the_microsecond(timings.queue))
      .add("io", to_the_microsecond(timings.io))
      .add("prefill", to_the_microsecond(timings.prefill))
      .add("decode", to_the_microsecond(timings.decode))
      .add("first_token", to_the_microsecond(timings.first_token));
}

Record completion_record(const Completion& completion) {
  return Record()
      .add("text", completion.text)
      .add("tokens", completion.tokens)
      .add("finish", finish_name(completion.finish))
      .add("prompt_tokens", completion.prompt_tokens)
      .add("cached_tokens", completion.cached_tokens)
      .add("drafted_tokens", completion.drafted_tokens)
      .add("accepted_tokens", completion.accepted_tokens)
      .add("logits_hash", fmt::format("{:016x}", completion.logits_hash))
      .add("seed", completion.seed)
      .add("ms", timings_record(completion.timings));
}

}  // namespace drywood::cli
