#include "prompt.hpp"

#include "files.hpp"

namespace drywood::cli {

void declare_prompt(Declaration& command, Options& options, const char* help) {
  Argument prompt = command.text("PROMPT", "", options.prompt, help);
  command.text("--prompt-file", "FILE", options.prompt_file, "Read the prompt here; - is stdin")
      .excludes(prompt);
  Argument system = command.text("--system", "TEXT", options.system, "The system prompt");
  command.flag("--raw", options.raw, "Continue the prompt, with no chat template").excludes(system);
}

std::optional<std::string> read_prompt(const Options& options) {
  if (!options.prompt_file) {
    if (!options.prompt && options.raw) fail<UsageError>("--raw needs a PROMPT or --prompt-file");
    if (options.prompt && options.prompt->empty()) fail<UsageError>("PROMPT is empty");
    return options.prompt;
  }
  const std::string text = read_text(*options.prompt_file);
  const std::string_view content = trimmed(text);
  if (options.raw ? text.empty() : content.empty()) fail("{} is empty", *options.prompt_file);
  // A raw prompt is continued from its very last character, so its blank lines count.
  if (options.raw) return text;
  // Keep the indentation of the first line.
  const auto first = static_cast<std::size_t>(content.data() - text.data());
  const std::size_t start = text.rfind('\n', first) + 1;
  return text.substr(start, first + content.size() - start);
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
