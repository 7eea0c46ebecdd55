// One answer, or a chat.
#include "base/strings.hpp"
#include "cli/answer.hpp"
#include "cli/input.hpp"
#include "cli/interrupt.hpp"
#include "cli/mapped_files.hpp"
#include "cli/models.hpp"
#include "cli/shared_flags.hpp"
#include "cli/terminal_chat.hpp"
#include "drywood/chat.hpp"

namespace drywood::cli {
namespace {

void answer_once(Engine& engine, const Options& options, const std::string& prompt) {
  const bool hinted = note_ignored_stdin(options);
  Reply reply = engine.submit(prompt_request(options, prompt));
  unwrap(answer_status(print_reply(reply, engine, options), options));
  // A slow program at the other end of the pipe may have written by now.
  if (!hinted) note_ignored_stdin(options);
}

/// Each line is a message, and none is a command.
void chat_through_pipe(const Engine& engine, const Options& options) {
  Chat chat(engine,
            {.system = options.system, .overflow = Overflow::drop_oldest, .tools = options.tools});
  LineReader input("-");
  std::size_t unanswered_calls = 0;
  std::vector<std::string> results;
  while (const std::optional<Line> line = input.next()) {
    const std::string origin = format_text("stdin: line {}", line->number);
    line->require_whole(origin);
    if (line->text.find('\0') != std::string::npos) {
      fail("{}: not UTF-8 text. Send it as UTF-8", origin);
    }
    const std::string_view message = trimmed(line->text);
    // After an answer with calls, the next lines are their results.
    if (unanswered_calls != 0) results.emplace_back(message);
    if (results.size() < unanswered_calls) continue;
    exit_if_mapped_file_changed();
    const InterruptWatcher ctrl_c(os::Interrupts::ctrl_c);
    GenerateOptions generate = options.generate;
    generate.cancel = ctrl_c.token();
    Reply reply = results.empty() ? chat.send(message, generate)
                                  : chat.send_tool_results(std::exchange(results, {}), generate);
    const Completion& completion = print_reply(reply, engine, options);
    const std::vector<Message> history = unwrap(chat.history());
    unanswered_calls = history.empty() ? 0 : history.back().tool_calls.size();
    // A script's later lines may rest on this one.
    if (completion.finish != Finish::cancelled) unwrap(answer_status(completion, options));
  }
}

}  // namespace

void run_command(const Options& options) {
  const std::optional<std::string> prompt = read_prompt(options);
  Engine engine = start_engine(options);
  if (!options.raw) require_template(engine.model());
  const Options adapted = with_adapter(options, engine.model());
  if (prompt) return answer_once(engine, adapted, *prompt);
  if (os::Stream(os::Standard::input).is_terminal()) return chat_on_terminal(engine, adapted);
  chat_through_pipe(engine, adapted);
}

}  // namespace drywood::cli
