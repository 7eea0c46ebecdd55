#include "shared_flags.hpp"

#include "files.hpp"

namespace drywood::cli {
namespace {

/// Nothing for -1, which llama.cpp's flags take for "none".
std::optional<std::uint64_t> whole_or_minus_one(const std::string& given, WholeRange range) {
  if (given == "-1") return std::nullopt;
  return parse_whole(given, range);
}

}  // namespace

void declare_threads(Declaration& command, ComputeOptions& compute) {
  command.whole("--threads", compute.threads, {0, 1024},
                "Threads (default: the CPUs that it may use)");
}

Argument declare_float(Declaration& command, ComputeOptions& compute) {
  return command.flag("--float", compute.use_float, "Use the original weights: no quantization");
}

void declare_compute(Declaration& command, ComputeOptions& compute) {
  declare_threads(command, compute);
  Argument isa = command.text("--isa", "NAME", compute.isa,
                              "Kernel set, such as portable or avx2 (default: the fastest)");
  command.whole("--chunk", compute.chunk, {1, most_tokens}, "Most tokens in one pass");
  command.size("--kv-memory", compute.kv_memory, "Budget for the KV cache, such as 64M or 1Gi");
  Argument kv_type = command.choice<std::optional<KvType>, KvType>(
      "--kv-type", compute.kv_type, {{"int8", KvType::int8}, {"f16", KvType::f16}},
      "Type of the KV cache (default: the model's)");
  declare_float(command, compute).excludes(isa).excludes(kv_type);
}

void declare_context(Declaration& command, ComputeOptions& compute) {
  command.whole("--context", compute.context, {1, most_tokens},
                "Most tokens in a prompt and its answer (default: the model's)");
}

void declare_chat_template(Declaration& command, ComputeOptions& compute) {
  const auto read = [&compute](const std::string& given) {
    if (given.ends_with(".json")) fail("{}: expected a Jinja file, found JSON", given);
    compute.chat_template = read_text(given);
    if (trimmed(compute.chat_template).empty()) fail("{} is empty", given);
    const auto parsed = ChatTemplate::parse(compute.chat_template);
    if (!parsed) fail("{}: {}", given, parsed.error().message);
  };
  command.value("--chat-template", "FILE", "A Jinja template to use in place of the model's", read);
}

void declare_engine(Declaration& command, Options& options) {
  command.text("--draft", "off|lookup|MODEL", options.draft,
               "What guesses tokens ahead; the text stays the same (default: lookup)");
  declare_context(command, options.compute);
  declare_chat_template(command, options.compute);
  declare_compute(command, options.compute);
  declare_health(command, options.health);
  declare_store(command, options.store);
}

void declare_tenant(Declaration& command, GenerateOptions& generate) {
  command.text("--tenant", "NAME", generate.tenant, "Share stored pages only with this tenant");
}

void declare_generation(Declaration& command, Options& options) {
  GenerateOptions& generate = options.generate;
  SamplingOptions& sampling = generate.sampling;
  command.value("--max-tokens", "N",
                "Longest answer; -1 is no limit (default: the model's, if any)",
                [&generate](const std::string& given) {
                  const auto limit = whole_or_minus_one(given, token_count_range);
                  generate.max_tokens = limit.value_or(most_tokens);
                  // An answer without a limit must still end when it is stuck.
                  if (!limit) generate.stop_on_repetition = true;
                });
  command.real("--temperature", sampling.temperature, temperature_range,
               "0 takes the likeliest token (sampling defaults are the model's)");
  command.value("--top-k", "N", "Keep the N likeliest; 0 or -1 is off",
                [&sampling](const std::string& given) {
                  sampling.top_k = whole_or_minus_one(given, token_count_range).value_or(0);
                });
  command.real("--top-p", sampling.top_p, top_p_range, "Keep this much probability; 1 is off");
  command.real("--min-p", sampling.min_p, min_p_range, "Least share of the top token; 0 is off");
  command.real("--repetition-penalty", sampling.repetition_penalty, penalty_range, "1 is off");
  command.value(
      "--seed", "N", "The same seed gives the same text (default: -1, a random one)",
      [&sampling](const std::string& given) { sampling.seed = whole_or_minus_one(given, {}); });
  const auto add_stop = [&generate](const std::string& given) {
    if (given.empty()) fail("expected some text, found none");
    generate.stop.push_back(given);
  };
  command.value("--stop", "TEXT", "End before this text; may be repeated", add_stop).repeated();
  declare_tenant(command, generate);
  command.size("--memory", options.compute.memory,
               "Most memory for the model, its cache and its work");
  declare_engine(command, options);
}

}  // namespace drywood::cli
