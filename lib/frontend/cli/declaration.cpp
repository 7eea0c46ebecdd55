#include "cli/declaration.hpp"

#include <CLI/CLI.hpp>
#include <cmath>
#include <span>

#include "base/strings.hpp"

namespace drywood::cli {
namespace {

// CLI11 repeats the words that it does not expect, and a URL may hold a password.
std::string without_urls(std::string message, std::span<const char* const> words) {
  for (const std::string_view word : words) {
    const std::size_t scheme_end = word.find("://");
    if (scheme_end == word.npos || scheme_end + 3 == word.size()) continue;
    replace_each(message, word.substr(scheme_end), "://...");
  }
  return message;
}

/// NaN, which no range holds, unless all of the text is a number.
double real_or_nan(const std::string& text) {
  char* end = nullptr;
  const double value = std::strtod(text.c_str(), &end);
  return text.empty() || *end != '\0' ? std::nan("") : value;
}

}  // namespace

std::uint64_t parse_whole(std::string_view text, WholeRange range) {
  const auto value = parse_unsigned(text);
  if (value && *value >= range.least && *value <= range.most) return *value;
  fail("expected a whole number from {} to {}, found \"{}\"", range.least, range.most, text);
}

double parse_real(const std::string& text, NumberRange range) {
  if (const double value = real_or_nan(text); value >= range.least && value <= range.most)
    return value;
  fail("expected a number from {} to {}, found \"{}\"", range.least, range.most, text);
}

std::uint64_t parse_size(const std::string& text) {
  const std::size_t digits = std::min(text.find_first_not_of("0123456789."), text.size());
  double bytes = real_or_nan(text.substr(0, digits));
  std::string_view unit = std::string_view(text).substr(digits);
  if (unit.ends_with('B')) unit.remove_suffix(1);
  if (!unit.empty()) {
    const int letter = std::toupper(static_cast<unsigned char>(unit[0]));
    const std::size_t step = std::string_view("KMGT").find(static_cast<char>(letter));
    unit.remove_prefix(1);
    const bool known = step != std::string_view::npos && (unit.empty() || unit == "i");
    bytes *= known ? std::pow(unit.empty() ? 1000.0 : 1024.0, step + 1) : std::nan("");
  }
  if (!(bytes >= 1 && bytes <= 0x1p46)) {
    fail("expected a size from 1 to 64Ti, such as 64M or 1.5Gi, found \"{}\"", text);
  }
  return static_cast<std::uint64_t>(std::llround(bytes));
}

const std::string& Declaration::nonempty(const std::string& given) {
  if (given.empty()) fail("expected some text, found none");
  return given;
}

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
  return add_option(name, kind, help, [receive](const std::vector<std::string>& texts) {
    for (const std::string& text : texts) receive(text);
  });
}

Argument Declaration::values(const char* name, const char* kind, const char* help,
                             const ListReceiver& receive) {
  const auto checked = [receive](const std::vector<std::string>& texts) {
    for (const std::string& text : texts) nonempty(text);
    receive(texts);
  };
  return add_option(name, kind, help, checked).repeated();
}

Argument Declaration::add_option(const char* name, const char* kind, const char* help,
                                 const ListReceiver& receive) {
  const CLI::callback_t callback = [name = std::string(name),
                                    receive](const CLI::results_t& texts) {
    try {
      receive(texts);
    } catch (const Failure& problem) {
      fail_usage("{}: {}", name, problem.what());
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
    fail_usage("{}. See `drywood {}--help`", without_urls(error.what(), {argv, argv + argc}),
               chosen.empty() ? "" : chosen.front()->get_name() + " ");
  }
  if (program.get_subcommands().empty()) {
    fail_usage("a command is required. See `drywood --help`");
  }
}

}  // namespace drywood::cli
