// One answer, or a chat.
#include <unistd.h>

#include "base/strings.hpp"
#include "cli/input.hpp"
#include "cli/interrupt.hpp"
#include "cli/mapped_files.hpp"
#include "cli/models.hpp"
#include "cli/shared_flags.hpp"
#include "drywood/chat.hpp"

namespace drywood::cli {
namespace {

/// Says why an answer ended before the model had finished it, if it did.
void note_cut(const Completion& completion, const ModelInfo& model, const Options& options) {
  if (completion.finish == Finish::cancelled && options.generate.constraint) {
    note("The answer was cut by Ctrl-C, so it may not satisfy its constraint");
  }
  if (completion.finish == Finish::repetition) {
    note(
        "The answer was cut because it kept repeating itself. Try --temperature or "
        "--repetition-penalty");
  }
  if (completion.finish != Finish::length) return;
  const std::size_t tokens = completion.tokens.size();
  if (completion.prompt_tokens + tokens >= model.context) {
    note(format_text("The answer was cut at the end of the context of {} tokens{}", model.context,
                     model.context < model.max_context
                         ? format_text(". Raise --context, up to {}", model.max_context)
                         : ", which is the most that this model has"));
  } else if (options.generate.max_tokens) {
    note(format_text("The answer was cut by --max-tokens {}", tokens));
  } else {
    note(format_text(
        "The answer was cut at the model's own limit, after {} tokens. --max-tokens sets another",
        tokens));
  }
}

/// A constrained answer is valid only if it ran to its end. JSON shows that in `finish`, but plain
/// text does not, so there an early end is a failure.
Status answer_status(const Completion& completion, const Options& options) {
  const bool cut = completion.finish != Finish::stop && completion.finish != Finish::error;
  if (!cut || !options.generate.constraint || options.json) return completion.status;
  return Error{ErrorCode::limit_exceeded,
               "the answer was cut short, so it may not satisfy its constraint"};
}

/// Prints the reply as it grows, or as JSON once it has ended. The caller reports a failure.
const Completion& print_reply(Reply& reply, const Engine& engine, const Options& options) {
  const bool json = options.json;
  if (!json) {
    for (const std::string_view text : reply) print(text);
  }
  const Completion& completion = reply.wait();
  const bool failed = completion.finish == Finish::error;
  if (json && !failed) print_record(completion_record(completion), true);
  if (!json && !(failed && completion.text.empty())) print("\n");
  note_cut(completion, engine.model().info(), options);
  return completion;
}

void answer_once(Engine& engine, const Options& options, const std::string& prompt) {
  const bool hinted = note_ignored_stdin(options);
  Reply reply = engine.submit(prompt_request(options, prompt));
  unwrap(answer_status(print_reply(reply, engine, options), options));
  // A slow program at the other end of the pipe may have written by now.
  if (!hinted) note_ignored_stdin(options);
}

/// The next line that is not blank, or nothing at the end of the input.
std::optional<std::string> next_message(LineReader& input, bool interactive) {
  for (;; input.fill()) {
    if (const std::optional<Line> line = input.take()) {
      const std::string origin = format_text("stdin: line {}", line->number);
      line->require_whole(origin);
      if (line->text.find('\0') != std::string::npos) {
        fail("{}: not UTF-8 text. Send it as UTF-8", origin);
      }
      return std::string(trimmed(line->text));
    }
    if (input.ended()) return std::nullopt;
    if (interactive) show_on_terminal("> ");
  }
}

void run_chat(const Engine& engine, const Options& options) {
  const bool interactive = isatty(STDIN_FILENO) != 0;
  if (interactive) note("Ctrl-C stops an answer, and Ctrl-D ends the chat.");
  Chat chat(engine, {.system = options.system, .overflow = Overflow::drop_oldest});
  LineReader input("-");
  while (const auto message = next_message(input, interactive)) {
    exit_if_mapped_file_changed();
    const InterruptWatcher ctrl_c{SIGINT};
    GenerateOptions generate = options.generate;
    generate.cancel = ctrl_c.token();
    Reply reply = chat.send(*message, generate);
    const Completion& completion = print_reply(reply, engine, options);
    const Status status = answer_status(completion, options);
    if (status || completion.finish == Finish::cancelled) continue;
    // A person can try another message. A script's later lines may rest on this one.
    if (!interactive) unwrap(status);
    note("drywood: " + status.error().message);
  }
  if (interactive) show_on_terminal("\n");
}

}  // namespace

void run_command(const Options& options) {
  const std::optional<std::string> prompt = read_prompt(options);
  Engine engine = start_engine(options);
  if (!options.raw) require_template(engine.model());
  if (prompt) return answer_once(engine, options, *prompt);
  run_chat(engine, options);
}

}  // namespace drywood::cli
