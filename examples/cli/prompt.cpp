#include "prompt.hpp"

#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "console.hpp"
#include "files.hpp"

namespace drywood::cli {
namespace {

std::string read_prompt_file(const std::string& path, bool raw) {
  const std::string text = read_text(path);
  const std::string_view content = trimmed(text);
  if (raw ? text.empty() : content.empty()) fail("{} is empty", input_name(path));
  // A raw prompt is continued from its very last character, so its blank lines count.
  if (raw) return text;
  // Keep the indentation of the first line.
  const auto first = static_cast<std::size_t>(content.data() - text.data());
  const std::size_t start = text.rfind('\n', first) + 1;
  return text.substr(start, first + content.size() - start);
}

/// Also true for /dev/stdin, and for the file that stdin was redirected from.
bool is_stdin(const std::string& path) {
  struct stat named {};
  struct stat input {};
  return path == "-" || (stat(path.c_str(), &named) == 0 && fstat(STDIN_FILENO, &input) == 0 &&
                         named.st_dev == input.st_dev && named.st_ino == input.st_ino);
}

}  // namespace

void declare_prompt(Declaration& command, Options& options, const char* help) {
  command.text("PROMPT", "", options.prompt, help);
  command.text("--prompt-file", "FILE", options.prompt_file,
               "Read the prompt here, with PROMPT after it; - is stdin");
  Argument system = command.text("--system", "TEXT", options.system, "The system prompt");
  command.flag("--raw", options.raw, "Continue the prompt, with no chat template").excludes(system);
}

std::optional<std::string> read_prompt(const Options& options) {
  if (options.prompt && options.prompt->empty()) fail<UsageError>("PROMPT is empty");
  if (!options.prompt_file) {
    if (!options.prompt && options.raw) fail<UsageError>("--raw needs a PROMPT or --prompt-file");
    return options.prompt;
  }
  // The file comes first, so that different questions about it share its cached pages.
  std::string text = read_prompt_file(*options.prompt_file, options.raw);
  if (options.prompt) text += (options.raw ? "" : "\n\n") + *options.prompt;
  return text;
}

bool note_ignored_stdin(const Options& options) {
  if (isatty(STDIN_FILENO) != 0 || (options.prompt_file && is_stdin(*options.prompt_file))) {
    return false;
  }
  int waiting = 0;
  if (ioctl(STDIN_FILENO, FIONREAD, &waiting) != 0 || waiting <= 0) return false;
  note("The text on stdin is ignored. To make it part of the prompt, use --prompt-file -");
  return true;
}

void require_template(const Model& model) {
  const auto found = model.chat_template();
  if (!found) fail("{}. To continue a text without a template, use --raw", found.error().message);
}

Request prompt_request(const Options& options, const std::string& prompt) {
  Request request{.options = options.generate};
  if (options.raw) {
    request.prompt = prompt;
  } else {
    if (!options.system.empty()) request.messages.push_back({"system", options.system});
    request.messages.push_back({"user", prompt});
  }
  return request;
}

}  // namespace drywood::cli
