#include "declaration.hpp"

#include <CLI/CLI.hpp>
#include <span>

#include "console.hpp"

namespace drywood::cli {
namespace {

// CLI11 repeats the words that it does not expect, and a URL may hold a password.
std::string without_urls(std::string message, std::span<const char* const> words) {
  for (const std::string_view word : words) {
    const std::size_t scheme_end = word.find("://");
    if (scheme_end == word.npos || scheme_end + 3 == word.size()) continue;
    const std::string_view rest = word.substr(scheme_end);
    for (std::size_t at = 0; (at = message.find(rest, at)) != message.npos; ++at) {
      message.replace(at, rest.size(), "://...");
    }
  }
  return message;
}

}  // namespace

Argument Argument::required() { return Argument(option_->required()); }

Argument Argument::excludes(Argument other) { return Argument(option_->excludes(other.option_)); }

Argument Argument::repeated() {
  if (option_->get_positional()) option_->expected(1, -1)->allow_extra_args();
  return Argument(option_->take_all());
}

Declaration::Declaration(CLI::App& program, Options& options, const char* name, const char* summary,
                         const char* example, void (*command)(const Options&))
    : app_(program.add_subcommand(name, summary)) {
  app_->footer(std::string("Example:\n  ") + example);
  app_->callback([&options, command] { command(options); });
  flag("--json", options.json, "Print the result as JSON");
}

Argument Declaration::flag(const char* name, bool& target, const char* help) {
  const auto set = [&target] { target = true; };
  return Argument(app_->add_flag_callback(name, set, help));
}

void Declaration::withdraw(const char* name) { app_->remove_option(app_->get_option(name)); }

Argument Declaration::value(const char* name, const char* kind, const char* help,
                            const Receiver& receive) {
  const CLI::callback_t callback = [name, receive](const CLI::results_t& texts) {
    try {
      for (const std::string& text : texts) receive(text);
    } catch (const Failure& problem) {
      fail<UsageError>("{}: {}", name, problem.what());
    }
    return true;
  };
  return Argument(app_->add_option(name, callback, help)->type_name(kind));
}

void parse_and_run(int argc, const char* const* argv, void (*declare)(CLI::App&, Options&)) {
  CLI::App program("Runs language models on CPUs with INT4 weights", "drywood");
  program.set_version_flag("--version", "drywood " + std::string(version()));
  program.require_subcommand(0, 1);
  Options options;
  declare(program, options);
  program.footer("Example:\n  drywood run hf:HuggingFaceTB/SmolLM2-360M-Instruct \"Hello\"");
  try {
    program.parse(argc, argv);
  } catch (const CLI::CallForVersion& version) {
    return print(std::string(version.what()) + '\n');
  } catch (const CLI::CallForHelp&) {
    return print(program.help());
  } catch (const CLI::ParseError& error) {
    const auto chosen = program.get_subcommands();
    fail<UsageError>("{}. See `drywood {}--help`", without_urls(error.what(), {argv, argv + argc}),
                     chosen.empty() ? "" : chosen.front()->get_name() + " ");
  }
  if (program.get_subcommands().empty()) {
    fail<UsageError>("a command is required. See `drywood --help`");
  }
}

}  // namespace drywood::cli
