// The profile as JSON.
#include <cstdlib>

#include "limits/limits.hpp"
#include "profile/profile.hpp"

namespace drywood::profile {
namespace {

/// To seven digits, which keeps a long log short.
std::optional<double> brief(std::optional<double> value) {
  if (!value) return std::nullopt;
  return std::strtod(format_text("{:.7g}", *value).c_str(), nullptr);
}

std::uint64_t whole(double count) { return static_cast<std::uint64_t>(count); }

template <class Items, class Make>
std::vector<Json> records(const Items& items, const Make& make) {
  std::vector<Json> all;
  all.reserve(std::size(items));
  for (const auto& item : items) all.push_back(make(item));
  return all;
}

Json with_cost(Json record, const StepCost& cost, const Profile& profile) {
  return record.add("ms", brief(cost.ms()))
      .add("predicted_ms", brief(profile.step_model.predict(cost)))
      .add("layers_ms", brief(cost.layers.ms))
      .add("attention_ms", brief(cost.attention.ms))
      .add("head_ms", brief(cost.head.ms))
      .add("weight_bytes", whole(cost.weight_bytes()))
      .add("kv_bytes", whole(cost.attention.bytes))
      .add("multiply_adds", whole(cost.total().products));
}

Json sample_record(Json record, const Sample& sample, const Profile& profile) {
  const Cost total = sample.cost.total();
  record.add("streams", sample.shape.streams)
      .add("prompt", sample.shape.prompt)
      .add("context", sample.shape.context)
      .add("held_out", sample.shape.held_out)
      .add("tps", brief(sample.tokens_a_second()))
      .add("bandwidth_share", brief(profile.machine.read_ms(total) / total.ms))
      .add("int8_share", brief(profile.machine.multiply_ms(total) / total.ms))
      .add("spread", brief(sample.spread));
  return with_cost(std::move(record), sample.cost, profile);
}

Json knee_record(const Profile& profile) {
  const Sweep& sweep = profile.sweep;
  const auto at = [&](const Sample& sample) {
    Json record;
    record.add("streams", sample.shape.streams).add("context", sweep.knee(sample.shape.streams));
    return record;
  };
  return Json()
      .add("weight_bytes", whole(sweep.weight_bytes()))
      .add("kv_bytes_per_token", whole(sweep.kv_bytes_a_token()))
      .add("contexts", records(sweep.batches(sweep.decodes(1).front().shape.context), at))
      .add("ridge_streams", brief(profile.ridge()));
}

Json step_model_record(const Profile& profile) {
  const auto part = [&](std::size_t index) {
    const PartModel& model = profile.step_model.parts[index];
    return Json()
        .add("ms_per_byte", brief(model.ms_a_byte))
        .add("ms_per_multiply_add", brief(model.ms_a_product))
        .add("overlap", model.overlap)
        .add("ms_per_row", brief(model.ms_a_row));
  };
  const auto errors = [](const Errors& found) {
    return Json()
        .add("steps", found.steps)
        .add("median", brief(found.median))
        .add("max", brief(found.worst));
  };
  return Json()
      .add("layers", part(0))
      .add("attention", part(1))
      .add("head", part(2))
      .add("held_out_error", errors(profile.held_out_errors()))
      .add("load_error", errors(profile.load_errors()));
}

Json percentiles_record(const Percentiles& times) {
  return Json()
      .add("p50", brief(times.p50))
      .add("p90", brief(times.p90))
      .add("p99", brief(times.p99))
      .add("max", brief(times.most));
}

Json request_record(const RequestEntry& request) {
  Json record;
  record.add("at_ms", brief(request.arrival));
  if (!request.error.empty()) return record.add("error", request.error);
  const Timings& timings = request.timings;
  return record.add("prompt_tokens", request.prompt_tokens)
      .add("cached_tokens", request.cached_tokens)
      .add("generated_tokens", request.tokens)
      .add("ms", Json()
                     .add("queue", brief(timings.queue.count()))
                     .add("io", brief(timings.io.count()))
                     .add("prefill", brief(timings.prefill.count()))
                     .add("decode", brief(timings.decode.count()))
                     .add("first_token", brief(timings.first_token.count()))
                     .add("mean_gap", brief(request.mean_gap())));
}

Json step_record(const StepEntry& step, const Profile& profile) {
  Json record;
  record.add("at_ms", brief(step.start))
      .add("prompt_tokens", step.prompt_tokens)
      .add("generated_tokens", step.generated_tokens)
      .add("running", step.running)
      .add("queued", step.queued)
      .add("used_pages", step.used_pages)
      .add("preemptions", step.preemptions)
      .add("duty", brief(step.duty))
      .add("celsius", brief(step.sensors.temperature))
      .add("under_voltage", step.sensors.under_voltage)
      .add("throttled", step.sensors.throttled);
  return with_cost(std::move(record), step.cost, profile);
}

Json health_record(const Profile& profile) {
  const LoadSummary& summary = profile.summary;
  const HealthStats& health = profile.load.health;
  return Json()
      .add("max_celsius", brief(summary.hottest))
      .add("under_voltage_share", brief(summary.under_voltage_share))
      .add("throttled_share", brief(summary.throttled_share))
      .add("rest_ms", brief(health.rest_time.count()))
      .add("check_ms", brief(health.check_time.count()))
      .add("audited_tokens", health.audited_tokens)
      .add("weight_faults", health.weight_faults)
      .add("page_faults", health.page_faults)
      .add("arithmetic_faults", health.arithmetic_faults);
}

Json load_record(const Profile& profile) {
  const LoadSummary& summary = profile.summary;
  const auto step = [&](const StepEntry& one) { return step_record(one, profile); };
  return Json()
      .add("rate", brief(profile.load.rate))
      .add("concurrency", profile.options.engine.max_running)
      .add("pages", profile.load.pages)
      .add("seconds", brief(summary.seconds))
      .add("completed", summary.completed)
      .add("failed", summary.failed)
      .add("good", summary.good)
      .add("throughput", brief(summary.throughput()))
      .add("goodput", brief(summary.goodput()))
      .add("target_ms", Json()
                            .add("first_token", profile.options.first_token_ms)
                            .add("gap", profile.options.gap_ms))
      .add("first_token_ms", percentiles_record(summary.first_token))
      .add("gap_ms", percentiles_record(summary.gap))
      .add("latency_ms", percentiles_record(summary.latency))
      .add("shares", Json()
                         .add("queue", brief(summary.shares.queue))
                         .add("io", brief(summary.shares.io))
                         .add("prefill", brief(summary.shares.prefill))
                         .add("decode", brief(summary.shares.decode)))
      .add("waiting_share", brief(summary.waiting))
      .add("memory_share", brief(summary.memory_share))
      .add("busy_share", brief(summary.utilisation()))
      .add("health", health_record(profile))
      .add("requests", records(profile.load.requests, request_record))
      .add("steps", records(profile.load.steps, step));
}

}  // namespace

Json to_json(const Profile& profile) {
  const Diagnosis diagnosis = diagnose(profile);
  const auto phase = [&](const Phase& one) {
    return sample_record(Json().add("name", one.name), one.sample, profile);
  };
  const auto sample = [&](const Sample& one) { return sample_record({}, one, profile); };
  const auto change = [](const std::string& text) { return Json().add("text", text); };
  return Json()
      .add("model", profile.options.model)
      .add("fingerprint", profile.model.fingerprint)
      .add("isa", profile.isa)
      .add("kv_type", kv_type_text(profile.sweep.kv_type))
      .add("threads", profile.machine.threads)
      .add("limits", Json()
                         .add("bandwidth", whole(profile.machine.bandwidth))
                         .add("int8_peak", whole(profile.machine.int8_peak))
                         .add("instructions", limits::instructions()))
      .add("phases", records(profile.phases(), phase))
      .add("sweep", records(profile.sweep.samples, sample))
      .add("knee", knee_record(profile))
      .add("step_model", step_model_record(profile))
      .add("load", load_record(profile))
      .add("verdict", Json()
                          .add("bound", diagnosis.bound)
                          .add("reason", diagnosis.reason)
                          .add("changes", records(diagnosis.changes, change)));
}

}  // namespace drywood::profile
