#include "protocols/records.hpp"

#include "base/reporter.hpp"
#include "drywood/embedder.hpp"
#include "drywood/engine.hpp"
#include "protocols/response_writer.hpp"

namespace drywood {
namespace {

Json memory_record(const Model& model, std::size_t threads) {
  const MemoryNeed memory = unwrap(Engine::memory_need(model, {.threads = threads}));
  return Json()
      .add("weights", memory.weights)
      .add("pages", memory.pages)
      .add("working", memory.working)
      .add("total", memory.total);
}

Json embedding_record(const EmbedderInfo& info) {
  return Json()
      .add("dimensions", info.dimensions)
      .add("normalized", info.normalized)
      .add("max_tokens", info.max_tokens)
      .add("prompts", info.prompts);
}

void add_import(Json& record, const QuantizeReport& report, bool details) {
  if (report.conversions.empty()) return;
  record.add("import", ImportSummary(report).outcome());
  if (!details) return;
  std::vector<Json> parts;
  for (const Conversion& part : report.conversions) {
    parts.emplace_back()
        .add("source_type", part.source_type)
        .add("bits", part.bits)
        .add("codes_kept", part.codes_kept)
        .add("lossy", part.lossy)
        .add("matrices", part.matrices)
        .add("source_bytes", part.source_bytes)
        .add("bytes", part.bytes)
        .add("added_error", part.added_error)
        .add("source_error", part.source_error);
  }
  record.add("conversions", parts);
}

/// People get the names of the worst tensors, and JSON the figures of all.
void add_calibration(Json& record, const CalibrationReport& report, bool details) {
  record.add("text_tokens", report.tokens)
      .add("held_out_tokens", report.held_out_tokens)
      .add("kld", report.divergence)
      .add("top1", report.top1)
      .add("int8_kv_kld", report.int8_kv_divergence);
  if (details || !report.dropped_layers.empty()) {
    record.add("dropped_layers", report.dropped_layers);
  }
  std::vector<Json> tensors;
  std::string worst;
  for (const TensorLoss& tensor : report.tensors) {
    if (tensors.size() < 3) {
      worst += format_text("{}{} ({} bits, {:.2g})", worst.empty() ? "" : ", ", tensor.name,
                           tensor.bits, tensor.divergence);
    }
    tensors.emplace_back()
        .add("name", tensor.name)
        .add("bits", tensor.bits)
        .add("bytes", tensor.bytes)
        .add("kld", tensor.divergence);
  }
  if (details) {
    record.add("tensors", tensors);
  } else {
    record.add("worst_tensors", worst);
  }
}

}  // namespace

Spellings<Effort> effort_spellings() {
  return {{"fast", Effort::fast},
          {"balanced", Effort::balanced},
          {"calibrated", Effort::calibrated},
          {"tuned", Effort::tuned}};
}

Effort implied_effort(const QuantizeOptions& options) {
  if (options.tune_time.count() != 0) return Effort::tuned;
  const bool calibrates = !options.text.empty() || options.text_tokens != 0 || options.size != 0 ||
                          options.prune_ffn != 0 || options.drop_layers != 0 ||
                          !options.checkpoint.empty();
  return calibrates ? Effort::calibrated : Effort::balanced;
}

Spellings<Checks> checks_spellings() {
  return {{"off", Checks::off}, {"standard", Checks::standard}, {"strict", Checks::strict}};
}

Spellings<KvType> kv_type_spellings() { return {{"int8", KvType::int8}, {"f16", KvType::f16}}; }

Json call_record(const ToolCall& call) {
  return Json::Object{{"name", call.name},
                      {"arguments", parse_strict_json(call.arguments, "the call's arguments")},
                      {"id", call.id}};
}

Json completion_record(const Completion& completion) {
  Json::Array calls;
  for (const ToolCall& call : completion.tool_calls) calls.push_back(call_record(call));
  Json record = Json::Object{{"text", completion.text},
                             {"reasoning", completion.reasoning},
                             {"tool_calls", std::move(calls)},
                             {"tokens", completion.tokens},
                             {"finish", openai::finish_name(completion.finish)},
                             {"prompt_tokens", completion.prompt_tokens},
                             {"cached_tokens", completion.cached_tokens}};
  if (!completion.logprobs.empty()) record.add("logprobs", completion.logprobs);
  record = openai::with_token_scores(std::move(record), completion);
  return openai::with_details(std::move(record), completion);
}

Json model_record(const Model& model, std::size_t threads,
                  const std::vector<std::string>& ignored_settings) {
  const ModelInfo& info = model.info();
  const Result<Embedder> embedder = Embedder::create(model, {.threads = 1});
  const char* task = !embedder ? "generate" : embedder->info().reranks ? "rerank" : "embed";
  const Result<ChatTemplate> chat = model.chat_template();
  // Only the model itself may be the reason why it lacks one of these.
  if (!embedder && is_system_failure(embedder.error())) throw Failure(embedder.error());
  if (!chat && is_system_failure(chat.error())) throw Failure(chat.error());
  return Json()
      .add("family", info.family)
      .add("parameters", info.parameters)
      .add("active_parameters", info.active_parameters)
      .add("weight_bytes", info.weight_bytes)
      .add("bits_per_weight",
           8 * static_cast<double>(info.weight_bytes) / static_cast<double>(info.parameters))
      .add("quantized", info.quantized)
      .add("layers", info.layers)
      .add("recurrent_layers", info.recurrent_layers)
      .add("experts", info.experts)
      .add("experts_used", info.experts_used)
      .add("hidden", info.hidden)
      .add("ffn", info.ffn)
      .add("heads", info.heads)
      .add("kv_heads", info.kv_heads)
      .add("head_size", info.head_size)
      .add("vocabulary", info.vocabulary)
      .add("context", info.context)
      .add("max_context", info.max_context)
      .add("kv_type", kv_type_text(info.kv_type))
      .add("task", task)
      .add("embedding", embedder ? embedding_record(embedder->info()) : Json())
      .add("memory", embedder ? Json() : memory_record(model, threads))
      .add("stop_tokens", info.stop_tokens)
      .add("chat_template", static_cast<bool>(chat))
      .add("tool_syntax", chat ? Json(unwrap(chat->tool_syntax())) : Json())
      .add("ignored_settings", ignored_settings)
      .add("fingerprint", info.fingerprint);
}

Json quantize_record(const QuantizeReport& report, bool details) {
  Json record;
  record.add("bytes", report.bytes)
      .add("parameters", report.parameters)
      .add("bits_per_weight", report.bits_per_weight)
      .add("kv_type", kv_type_text(report.kv_type));
  if (report.calibration) add_calibration(record, *report.calibration, details);
  if (report.tuning) {
    record.add("kld_before_tuning", report.tuning->divergence_before)
        .add("tuning_tokens", report.tuning->tokens)
        .add("tuning_seconds", report.tuning->time.count() / 1000);
  }
  add_import(record, report, details);
  return record;
}

}  // namespace drywood
