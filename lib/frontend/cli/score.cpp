// How likely each of several texts is to follow a prompt.
#include "cli/models.hpp"
#include "cli/shared_flags.hpp"

namespace drywood::cli {
namespace {

void score_command(const Options& options) {
  const std::optional<std::string> prompt = read_prompt(options);
  if (!prompt) fail_usage("score needs a PROMPT or --prompt-file");
  Engine engine = start_engine(options);
  if (!options.raw) require_template(engine.model());
  const bool hinted = note_ignored_stdin(options);
  const std::vector<double> logprobs = unwrap(engine.score(
      prompt_request(with_adapter(options, engine.model()), *prompt), options.choices));
  if (!hinted) note_ignored_stdin(options);
  if (options.json) return print_record(Json().add("logprobs", logprobs), true);
  for (std::size_t i = 0; i < logprobs.size(); ++i) {
    // Quotes show a leading space, and keep a choice with a line break on one line.
    print(format_text("{:10.4f}  {}\n", logprobs[i], Json(options.choices[i]).dump_strict()));
  }
}

}  // namespace

void declare_score(CLI::App& program, Options& options) {
  Declaration command(program, options, "score", "Print the log-probability of each choice",
                      R"(drywood score smollm2.dw "Is oak a hardwood?" --choice Yes --choice No)",
                      score_command);
  command.operand("MODEL", options.model, model_help);
  declare_prompt(command, options, "What the choices answer, or with --raw continue");
  command.list("--choice", "TEXT", options.choices, "A text to score; may be repeated").required();
  declare_tenant_and_adapter(command, options);
  declare_engine(command, options);
  command.withdraw("--draft");
}

}  // namespace drywood::cli
