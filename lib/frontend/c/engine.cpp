// Engines: their options, requests, scores and counts.
#include "c/arguments.hpp"

using namespace drywood;
using namespace drywood::c_api;

namespace {

EngineOptions engine_options(const char* json) {
  EngineOptions options;
  std::filesystem::path draft_model;
  std::filesystem::path store;
  std::optional<std::uint64_t> store_size;
  read_options(json, [&](OptionReader& reader) {
    reader.read_threads(options);
    reader.read("isa", options.isa);
    reader.read("context", options.context, {1, max_token_count});
    reader.read("memory", options.memory, OptionReader::any_size);
    reader.read("kv_memory", options.kv_memory, OptionReader::any_size);
    reader.choose("kv_type", options.kv_type, kv_type_spellings());
    reader.read("chunk", options.chunk, {0, max_token_count});
    reader.read("step_target_ms", options.step_target, {0, 1e10});
    reader.read("max_running", options.max_running, {1, max_token_count});
    reader.read("max_queued", options.max_queued, OptionReader::any_size);
    reader.read("prefix_cache", options.prefix_cache);
    reader.read("merge_requests", options.merge_requests);
    reader.read("speculate", options.speculate);
    reader.read("draft_model", draft_model);
    reader.choose("checks", options.health.checks, checks_spellings());
    reader.read("max_celsius", options.health.max_temperature, {20, 125});
    reader.read("duty", options.health.duty, {0.01, 1});
    reader.read("store", store);
    reader.read("store_size", store_size, OptionReader::any_size);
  });
  if (!draft_model.empty()) options.draft_model = unwrap(Model::open(draft_model));
  if (!store.empty()) {
    const auto limit =
        store_size ? DirectoryStoreOptions{*store_size, true} : DirectoryStoreOptions();
    options.store.tiers.push_back(unwrap(make_directory_store(store, limit)));
  }
  return options;
}

LogSink keep_warnings(std::shared_ptr<Warnings> warnings) {
  return [warnings = std::move(warnings)](LogLevel level, std::string_view line) {
    constexpr std::size_t most = 16;
    if (level != LogLevel::warning) return;
    const Lock lock = warnings->mutex.lock();
    warnings->lines.emplace_back(line);
    if (warnings->lines.size() > most) warnings->lines.pop_front();
  };
}

Json stats_record(const EngineStats& stats) {
  const HealthStats& health = stats.health;
  return Json()
      .add("submitted", stats.submitted)
      .add("finished", stats.finished)
      .add("merged", stats.merged)
      .add("queued", stats.queued)
      .add("running", stats.running)
      .add("preemptions", stats.preemptions)
      .add("steps", stats.steps)
      .add("prefill_tokens", stats.prefill_tokens)
      .add("cached_tokens", stats.cached_tokens)
      .add("generated_tokens", stats.generated_tokens)
      .add("drafted_tokens", stats.drafted_tokens)
      .add("accepted_tokens", stats.accepted_tokens)
      .add("compute_ms", stats.compute_time.count())
      .add("pages", stats.pages)
      .add("used_pages", stats.used_pages)
      .add("fetched_pages", stats.store.fetched_pages)
      .add("stored_pages", stats.store.stored_pages)
      .add("celsius", health.sensors.temperature)
      .add("duty", health.duty)
      .add("faults", health.weight_faults + health.page_faults + health.arithmetic_faults);
}

}  // namespace

drywood_error* drywood_engine_create(const drywood_model* model, const char* options,
                                     drywood_engine** engine) {
  return create(engine, [&] {
    const Model& opened = required(model, "model").model;
    EngineOptions chosen = engine_options(options);
    const auto warnings = std::make_shared<Warnings>();
    chosen.log = keep_warnings(warnings);
    return wrap<drywood_engine>(unwrap(Engine::create(opened, chosen)), warnings);
  });
}

drywood_error* drywood_engine_submit(drywood_engine* engine, const char* request,
                                     const drywood_adapter* adapter, drywood_reply** reply) {
  return create(reply, [&] {
    Engine& owner = required(engine, "engine").engine;
    Request asked = request_argument(request, adapter);
    const bool wants_tokens = asked.options.logprobs;
    return wrap<drywood_reply>(wants_tokens, owner.submit(std::move(asked)));
  });
}

drywood_error* drywood_engine_score(drywood_engine* engine, const char* request,
                                    const char* continuations, const drywood_adapter* adapter,
                                    drywood_progress* progress, drywood_buffer** scores) {
  return create(scores, [&] {
    Engine& owner = required(engine, "engine").engine;
    Request prompt = request_argument(request, adapter);
    if (progress != nullptr) {
      progress->share = 0;
      prompt.options.cancel = progress->stop.get_token();
    }
    const auto found = unwrap(owner.score(prompt, texts_argument(continuations, "continuations")));
    if (progress != nullptr) progress->share = 1;
    return array_buffer(found);
  });
}

drywood_error* drywood_engine_set_duty(drywood_engine* engine, double duty) {
  return call([&] { unwrap(required(engine, "engine").engine.set_duty(duty)); });
}

drywood_error* drywood_engine_stats(const drywood_engine* engine, drywood_buffer** stats) {
  return create(stats, [&] {
    Json record = stats_record(required(engine, "engine").engine.stats());
    const Lock lock = engine->warnings->mutex.lock();
    const std::deque<std::string>& lines = engine->warnings->lines;
    return json_buffer(record.add("warnings", Json::Array(lines.begin(), lines.end())));
  });
}

void drywood_engine_free(drywood_engine* engine) { delete engine; }
