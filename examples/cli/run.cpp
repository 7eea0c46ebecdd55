// One answer, or a chat.
#include <unistd.h>

#include <condition_variable>
#include <iostream>
#include <mutex>
#include <thread>

#include "commands.hpp"
#include "console.hpp"
#include "drywood/chat.hpp"
#include "failure.hpp"
#include "files.hpp"
#include "generation.hpp"
#include "interrupt.hpp"
#include "prompt.hpp"

namespace drywood::cli {
namespace {

/// Prints the reply as it grows, or as JSON once it has ended. The caller reports a failure.
const Completion& deliver(Reply& reply, bool json) {
  if (!json) {
    for (const std::string_view text : reply) print(text);
  }
  const Completion& completion = reply.wait();
  const bool failed = completion.finish == Finish::error;
  if (json && !failed) completion_record(completion).print(true);
  if (!json && !(failed && completion.text.empty())) print("\n");
  return completion;
}

void answer_once(Engine& engine, const Options& options, const std::string& prompt) {
  Reply reply = engine.submit(prompt_request(options, prompt));
  need(deliver(reply, options.json).status);
}

/// Turns Ctrl-C into a stop request, which a signal handler may not make itself.
class CtrlCWatcher {
 public:
  std::stop_token token() const { return pressed_.get_token(); }

 private:
  void watch(const std::stop_token& over) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any wake;
    while (!over.stop_requested()) {
      if (wake.wait_for(lock, over, std::chrono::milliseconds(50), interrupted)) {
        pressed_.request_stop();
        return;
      }
    }
  }

  InterruptScope scope_{SIGINT};
  std::stop_source pressed_;
  std::jthread thread_{[this](const std::stop_token& over) { watch(over); }};
};

/// The next line that is not blank, or nothing at the end of the input.
std::optional<std::string> next_message(bool interactive) {
  for (std::string line;;) {
    if (interactive) show_on_terminal("> ");
    if (!std::getline(std::cin, line)) return std::nullopt;
    if (line.find('\0') != std::string::npos) fail("stdin: not UTF-8 text. Send it as UTF-8");
    if (line.starts_with("\xEF\xBB\xBF")) line.erase(0, 3);
    if (!trimmed(line).empty()) return std::string(trimmed(line));
  }
}

void converse(const Engine& engine, const Options& options) {
  const bool interactive = isatty(STDIN_FILENO) != 0;
  if (interactive) note("Ctrl-C stops an answer, and Ctrl-D ends the chat.");
  Chat chat(engine, {.system = options.system, .overflow = Overflow::drop_oldest});
  while (const auto message = next_message(interactive)) {
    const CtrlCWatcher ctrl_c;
    GenerateOptions generate = options.generate;
    generate.cancel = ctrl_c.token();
    Reply reply = chat.send(*message, generate);
    const Completion& completion = deliver(reply, options.json);
    if (completion.finish != Finish::error) continue;
    // A person can try another message. A script's later lines may rest on this one.
    if (!interactive) need(completion.status);
    note("drywood: " + completion.status.error().message);
  }
  if (interactive) show_on_terminal("\n");
}

}  // namespace

void run_command(const Options& options) {
  const std::optional<std::string> prompt = read_prompt(options);
  Engine engine = start_engine(options);
  if (!options.raw) require_template(engine.model());
  if (prompt) return answer_once(engine, options, *prompt);
  converse(engine, options);
}

}  // namespace drywood::cli
