// One answer, or a chat.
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

/// The answer and the calls go to stdout. Reasoning is only for a person who watches.
void print_events(const Reply& reply) {
  using Kind = ReplyEvent::Kind;
  Kind last = Kind::end;
  for (std::size_t index = 0;; ++index) {
    const ReplyEvent event = reply.event(index).value_or(ReplyEvent());
    if (event.kind == Kind::token || event.kind == Kind::tool_call ||
        event.kind == Kind::tool_arguments)
      continue;
    if (last == Kind::reasoning && event.kind != Kind::reasoning) show_on_terminal("\n\n");
    if (event.kind == Kind::end) return;
    if (event.kind == Kind::reasoning) show_on_terminal(event.text);
    if (event.kind == Kind::text) print(event.text);
    if (event.kind == Kind::tool_call_end) {
      if (last == Kind::text || last == Kind::tool_call_end) print("\n");
      print(call_record(
                {std::string(event.call_id), std::string(event.tool_name), std::string(event.text)})
                .dump_strict());
    }
    last = event.kind;
  }
}

/// Prints the reply as it grows, or as JSON once it has ended. The caller reports a failure.
const Completion& print_reply(Reply& reply, const Engine& engine, const Options& options) {
  const bool json = options.json;
  if (!json) print_events(reply);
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
  const bool interactive = os::Stream(os::Standard::input).is_terminal();
  if (interactive) note("Ctrl-C stops an answer, and Ctrl-D ends the chat.");
  Chat chat(engine,
            {.system = options.system, .overflow = Overflow::drop_oldest, .tools = options.tools});
  LineReader input("-");
  std::size_t unanswered_calls = 0;
  std::vector<std::string> results;
  while (const auto message = next_message(input, interactive)) {
    // After an answer with calls, the next lines are their results.
    if (unanswered_calls != 0) results.push_back(*message);
    if (results.size() < unanswered_calls) continue;
    exit_if_mapped_file_changed();
    const InterruptWatcher ctrl_c(os::Interrupts::ctrl_c);
    GenerateOptions generate = options.generate;
    generate.cancel = ctrl_c.token();
    Reply reply = results.empty() ? chat.send(*message, generate)
                                  : chat.send_tool_results(std::exchange(results, {}), generate);
    const Completion& completion = print_reply(reply, engine, options);
    const std::vector<Message> history = unwrap(chat.history());
    unanswered_calls = history.empty() ? 0 : history.back().tool_calls.size();
    if (interactive && unanswered_calls != 0) note("Type each call's result on a line.");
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
  const Options adapted = with_adapter(options, engine.model());
  if (prompt) return answer_once(engine, adapted, *prompt);
  run_chat(engine, adapted);
}

}  // namespace drywood::cli
