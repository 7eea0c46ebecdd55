// The commands and their arguments, and `main`.
#include "base/cpu.hpp"
#include "cli/interrupt.hpp"
#include "cli/mapped_files.hpp"
#include "cli/shared_flags.hpp"
#include "os/stream.hpp"
#include "protocols/records.hpp"

namespace drywood::cli {
namespace {

void declare_pull(CLI::App& program, Options& options) {
  Declaration command(program, options, "pull", "Download a model and print its path",
                      "drywood pull HuggingFaceTB/SmolLM2-360M-Instruct", pull_command);
  command.operand("REPOSITORY", options.model,
                  "ORG/NAME on Hugging Face, ORG/NAME:Q4_K_M or ORG/NAME/FILE.gguf");
}

void declare_quantize(CLI::App& program, Options& options) {
  Declaration command(program, options, "quantize", "Make a .dw file",
                      "drywood quantize hf:HuggingFaceTB/SmolLM2-360M-Instruct smollm2.dw",
                      quantize_command);
  command.operand("SOURCE", options.model,
                  "A Hugging Face folder, a GGUF file, or hf:ORG/NAME[:TAG|/FILE.gguf]");
  command.operand("OUTPUT", options.output, "The .dw file to write");
  const std::vector<std::pair<std::string, int>> widths{
      {"3", 3}, {"4", 4}, {"5", 5}, {"6", 6}, {"8", 8}};
  command.choice("--bits", options.quantize.bits, widths,
                 "Bits of a weight (default: 4, or what keeps a quantized GGUF file's quality; "
                 "with calibration, each matrix's own; 6 and 8 for embedding models)");
  command.choice("--head-bits", options.quantize.head_bits, widths,
                 "The same for the embedding and head (default: --bits, but at least 6; "
                 "8 for GPT-2)");
  command.choice<std::optional<Effort>, Effort>(
      "--effort", options.effort, effort_spellings(),
      "How weights are rounded (default: balanced, or what the flags below need)");
  QuantizeOptions& quantize = options.quantize;
  command.path("--lora", "FOLDER", quantize.adapter, "A PEFT adapter to merge into the weights");
  command.size("--size", quantize.size, "Most bytes in the file, such as 90M");
  const Declaration::InSection section(command, Section::fitting);
  command.path("--text", "FILE", quantize.text,
               "Plain text or .jsonl chats to fit to (default: built in)");
  command.whole("--text-tokens", quantize.text_tokens, {1, std::uint64_t{1} << 22},
                "Tokens to fit to (default: 4096 at balanced, 10240 at calibrated)");
  command.real("--prune-ffn", "SHARE", quantize.prune_ffn, {0, 0.99},
               "Share of the FFN channels to remove, such as 0.25");
  command.whole("--drop-layers", quantize.drop_layers, {0, 1023}, "Layers to remove");
  command.real("--tune-minutes", "X", quantize.tune_time, {0.001, 1e6},
               "How long --effort tuned trains (default: 30)", 60e3);
  command.path("--checkpoint", "DIR", quantize.checkpoint,
               "Folder to resume from and keep (default: OUTPUT.checkpoint, until done)");
  declare_threads(command, options.compute);
  command.move_to(Section::common, {"--threads"});
}

void declare_run(CLI::App& program, Options& options) {
  Declaration command(program, options, "run", "Chat, or answer one prompt",
                      "drywood run smollm2.dw \"Why does dry wood burn better?\"", run_command);
  command.operand("MODEL", options.model, model_help);
  declare_prompt(command, options, "Leave it out to chat");
  command.choice<ToolChoice, ToolChoice>("--tool-choice", options.generate.tool_choice,
                                         {{"auto", ToolChoice::automatic},
                                          {"none", ToolChoice::none},
                                          {"required", ToolChoice::required}},
                                         "Whether the model calls --tools (default: auto)");
  command.path(
      "--history", "FILE", options.history,
      "Keep what is typed in a chat for later ones (default: $DRYWOOD_HISTORY, or nowhere)");
  declare_generation(command, options);
  command.move_to(Section::answers, {"--raw", "--history"});
  command.move_to(Section::constraints, {"--tools", "--tool-choice"});
  command.move_to(Section::common, {"--seed"});
}

void declare_batch(CLI::App& program, Options& options) {
  Declaration command(
      program, options, "batch", "Answer a file of requests together",
      R"(echo '{"prompt": "Oak is", "max_tokens": 9}' | drywood batch smollm2.dw -)",
      batch_command);
  command.operand("MODEL", options.model, model_help);
  command.operand("REQUESTS", options.requests, "One JSON object a line; - is stdin");
  command.whole("--concurrency", options.concurrency, {1, 65536},
                "Most requests that run at once (default: 32)");
  declare_generation(command, options);
}

void declare_eval(CLI::App& program, Options& options) {
  Declaration command(program, options, "eval", "Measure perplexity, and the loss of quantizing",
                      "drywood eval smollm2.dw --text wiki.test.raw --chunks 16 --against smollm2/",
                      eval_command);
  command.operand("MODEL", options.model, model_help);
  command.text("--text", "FILE", options.text, "The text to score").required();
  command.whole("--chunks", options.chunks, {1, max_token_count},
                "Score only the first N chunks of 512 tokens");
  command.text("--against", "FLOAT_MODEL", options.against, "The model to compare with");
  declare_compute(command, options.compute);
}

void declare_bench(CLI::App& program, Options& options) {
  Declaration command(program, options, "bench", "Measure tokens a second",
                      "drywood bench smollm2.dw --prompt 0 --depth 128 --streams 8", bench_command);
  command.operand("MODEL", options.model, model_help);
  command.whole("--prompt", options.prompt_tokens, {0, max_token_count},
                "Tokens to prefill in each stream; 0 skips this (default: 512)");
  command.whole("--generate", options.generate_tokens, {0, max_token_count},
                "Tokens to decode in each stream; 0 skips this (default: 128)");
  command.whole("--depth", options.depth, {0, max_token_count},
                "Tokens that each stream holds before the clock starts (default: 0)");
  command.whole("--streams", options.streams, {1, 1024}, "Sequences at once (default: 1)");
  command.whole("--repeat", options.repeat, {1, 1000}, "Runs to take the median of (default: 3)");
  command.flag("--shared", options.shared, "The streams share the pages of their --depth tokens");
  command.flag("--unfused", options.unfused, "Use only the backend's primitive operations");
  declare_compute(command, options.compute);
}

void declare_profile(CLI::App& program, Options& options) {
  Declaration command(program, options, "profile", "Show where the time goes, and what to change",
                      "drywood profile smollm2.dw --html profile.html", profile_command);
  auto& profile = options.profile;
  constexpr WholeRange target_range{1, 86'400'000};
  command.operand("MODEL", options.model, model_help);
  command.text("--html", "FILE", profile.html, "Write a page with plots");
  command.whole("--repeat", profile.rounds, {1, 1000}, "Rounds of timing each step (default: 5)");
  const Declaration::InSection section(command, Section::load);
  command.text("--requests", "FILE", profile.requests,
               "The load, in the format of batch (default: Poisson arrivals)");
  command.real("--rate", "X", profile.rate, {0.001, 1e6},
               "Arrivals a second (default: one in the time that a request takes alone)");
  command.whole("--count", profile.count, {1, 100'000}, "Requests that arrive (default: 24)");
  command.whole("--prompt", profile.prompt_tokens, {1, max_token_count},
                "Mean tokens in a prompt (default: 128)");
  command.whole("--generate", profile.generate_tokens, {1, max_token_count},
                "Mean tokens in an answer; with --requests, the default max_tokens (default: 64)");
  command.whole("--concurrency", options.concurrency, {1, 65536}, "Most requests that run at once");
  command.whole("--first-token-ms", profile.first_token_ms, target_range,
                "Target for a request's first token (default: 2000)");
  command.whole("--gap-ms", profile.gap_ms, target_range,
                "Target for a request's mean time between tokens (default: 100)");
  declare_context(command, options.compute);
  declare_chat_template(command, options.compute);
  declare_compute(command, options.compute);
  declare_health(command, options.health);
}

void declare_tokenize(CLI::App& program, Options& options) {
  Declaration command(program, options, "tokenize", "Print the token ids of stdin",
                      "printf 'Dry wood' | drywood tokenize smollm2.dw", tokenize_command);
  command.operand("MODEL", options.model, model_help);
}

void declare_template(CLI::App& program, Options& options) {
  Declaration command(
      program, options, "template", "Render a chat template with the variables on stdin",
      R"(echo '{"messages": [{"role": "user", "content": "Hi"}]}' | drywood template smollm2.dw)",
      template_command);
  command.operand("MODEL", options.model, "A model, or a .jinja file");
  declare_chat_template(command, options.compute);
  command.move_to(Section::common, {"--chat-template"});
}

void declare_info(CLI::App& program, Options& options) {
  Declaration command(program, options, "info", "Describe a model",
                      "drywood info smollm2.dw --verify", info_command);
  command.operand("MODEL", options.model, model_help);
  Argument verify = command.flag("--verify", options.verify, "Check every byte of the file");
  command.flag("--path", options.show_path, "Also name the file, which may be in the cache");
  declare_context(command, options.compute);
  declare_threads(command, options.compute);
  declare_float(command, options.compute).excludes(verify);
  command.move_to(Section::common, {"--context", "--threads", "--float"});
}

void declare_commands(CLI::App& program, Options& options) {
  using Declare = void (*)(CLI::App&, Options&);
  const auto group = [&](const char* heading, std::initializer_list<Declare> commands) {
    for (const Declare declare : commands) declare(program, options);
    list_commands_under(program, heading);
  };
  group("Commands to use a model",
        {declare_run, declare_serve, declare_batch, declare_embed, declare_rerank, declare_score});
  group("Commands to manage models", {declare_pull, declare_quantize, declare_info, declare_cache});
  group("Commands to measure", {declare_bench, declare_eval, declare_profile});
  group("Commands for other jobs",
        {declare_tokenize, declare_template, declare_match, declare_warm, declare_completion});
}

}  // namespace

}  // namespace drywood::cli

int main(int argc, char** argv) {
  drywood::request_amx();  // The library leaves this to the owner of the process.
  namespace cli = drywood::cli;
  const auto report = [](const char* cause, int status) {
    cli::exit_if_mapped_file_changed();  // That would be the true cause.
    cli::note("drywood: " + cli::in_command_terms(cause));
    return status;
  };
  try {
    drywood::os::prepare_standard_streams();
    cli::parse_and_run(argc, argv, cli::declare_commands);
    return 0;
  } catch (const cli::Interrupted& stop) {
    drywood::os::exit_by_interrupt(stop.signal_number);
  } catch (const cli::UsageError& error) {
    return report(error.what(), 2);
  } catch (const std::bad_alloc&) {
    return report("out of memory", 1);
  } catch (const std::exception& error) {
    return report(error.what(), 1);
  }
}
