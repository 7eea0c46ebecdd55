#include "cli/declaration.hpp"

#include <CLI/CLI.hpp>
#include <cmath>
#include <span>

#include "base/strings.hpp"
#include "os/terminal.hpp"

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

constexpr const char* unlisted = "Commands";

std::vector<const CLI::App*> commands_of(const CLI::App& app) {
  return app.get_subcommands([](const CLI::App* /*any*/) { return true; });
}

CommandOutline outline_of(const CLI::App& app) {
  CommandOutline outline{app.get_name(), app.get_name(), app.get_description(), app.get_group(),
                         app.get_footer()};
  for (const CLI::App* outer = app.get_parent(); outer != nullptr; outer = outer->get_parent()) {
    outline.path.insert(0, outer->get_name() + ' ');
  }
  for (const CLI::Option* option : app.get_options()) {
    const bool is_operand = option->get_positional();
    const bool has_value = option->get_expected_min() != 0;
    const std::string& group = option->get_group();
    (is_operand ? outline.operands : outline.flags)
        .push_back({option->get_name(), has_value ? option->get_type_name() : "",
                    option->get_description(), group, option->get_required(),
                    option->get_multi_option_policy() == CLI::MultiOptionPolicy::TakeAll});
  }
  // Every command has these two, so its own come before them.
  std::stable_partition(
      outline.flags.begin(), outline.flags.end(),
      [](const ArgumentOutline& flag) { return flag.name != "--help" && flag.name != "--json"; });
  for (const CLI::App* inner : commands_of(app)) outline.commands.push_back(outline_of(*inner));
  return outline;
}

/// The innermost command that the line has named.
const CLI::App& chosen_command(const CLI::App& app) {
  const std::vector<CLI::App*> chosen = app.get_subcommands();
  return chosen.empty() ? app : chosen_command(*chosen.front());
}

using Synonym = std::pair<std::string_view, const char*>;

// What ollama and llama.cpp call our commands and arguments.
constexpr Synonym foreign_commands[]{
    {"chat", "run"},        {"generate", "run"}, {"list", "cache list"}, {"ls", "cache list"},
    {"rm", "cache remove"}, {"show", "info"},    {"download", "pull"}};
constexpr Synonym foreign_flags[]{{"-m", "MODEL"},
                                  {"--model", "MODEL"},
                                  {"-p", "PROMPT"},
                                  {"--prompt", "PROMPT"},
                                  {"-f", "--prompt-file"},
                                  {"-sys", "--system"},
                                  {"--system-prompt", "--system"},
                                  {"-n", "--max-tokens"},
                                  {"--n-predict", "--max-tokens"},
                                  {"-c", "--context"},
                                  {"--ctx-size", "--context"},
                                  {"-t", "--threads"},
                                  {"--repeat-penalty", "--repetition-penalty"},
                                  {"-s", "--seed"},
                                  {"-r", "--stop"},
                                  {"-no-cnv", "--raw"},
                                  {"-ub", "--chunk"},
                                  {"-np", "--concurrency"},
                                  {"--parallel", "--concurrency"},
                                  {"-md", "--draft"},
                                  {"-ctk", "--kv-type"},
                                  {"-ctv", "--kv-type"},
                                  {"--grammar-file", "--grammar"},
                                  {"--json-schema-file", "--json-schema"},
                                  {"--chat-template-file", "--chat-template"}};

std::string explain_flag(const CommandOutline& command, const std::string& name) {
  std::vector<std::string> names;
  for (const ArgumentOutline& flag : command.flags) names.push_back(flag.name);
  std::string guess = name.starts_with("--") ? did_you_mean(name, names) : "";
  for (const auto& [foreign, own] : foreign_flags) {
    if (name != foreign) continue;
    if (std::ranges::count(names, own) != 0) guess = format_text(". Did you mean {}?", own);
    if (std::ranges::count(command.operands, own, &ArgumentOutline::name) != 0) {
      guess = format_text(". {} needs none", own);
    }
  }
  if (name == "-hf") guess = ". For a model on Hugging Face, write hf:ORG/NAME";
  if (name.find(' ') != name.npos) guess = ". Put -- before a text that begins with a dash";
  return "there is no flag " + name + guess;
}

/// Says what a word that the command does not take may have been meant as, if that can be told.
std::string explain_extra(const CommandOutline& command, const std::string& word) {
  if (word.starts_with('-')) {
    const std::string problem = explain_flag(command, word.substr(0, word.find('=')));
    const bool misplaced = !command.commands.empty() && !problem.ends_with('?');
    return problem + (misplaced ? " before a command" : "");
  }
  if (command.commands.empty()) {
    return format_text("\"{}\" is one argument too many{}", word,
                       command.operands.empty() ? "" : ". A text of several words needs quotes");
  }
  std::vector<std::string> names;
  for (const CommandOutline& inner : command.commands) names.push_back(inner.name);
  std::string guess = did_you_mean(word, names);
  for (const auto& [foreign, own] : foreign_commands) {
    if (word == foreign) guess = format_text(". Did you mean `drywood {}`?", own);
  }
  return "there is no command " + word + guess;
}

/// CLI11's own words for these are hard to follow.
std::string explain_count(const std::string& message) {
  const std::string name = message.substr(0, message.find(": "));
  if (message.ends_with(" missing")) return name + " needs a value";
  return ascii_lower(message).find("at most 1") != message.npos ? name + " is given twice"
                                                                : message;
}

/// CLI11 takes any word that begins with -h, such as llama.cpp's -hf, for a call for help.
std::optional<std::string> mistaken_for_help(std::span<const char* const> words) {
  std::optional<std::string> mistaken;
  for (const std::string_view word : words) {
    if (word == "-h" || word == "--help") return std::nullopt;
    if (!mistaken && word.starts_with("-h")) mistaken = word;
  }
  return mistaken;
}

std::size_t help_width() {
  if (!os::Stream(os::Standard::output).is_terminal()) return 100;
  return std::clamp<std::size_t>(os::terminal_size(os::Standard::output).columns, 60, 120);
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
    : app_(&declare_family(program, name, summary, example)) {
  app_->callback([&options, command] { command(options); });
  flag("--json", options.json, "Print the result as JSON");
}

Argument Declaration::flag(const char* name, bool& target, const char* help) {
  const auto set = [&target] { target = true; };
  return Argument(app_->add_flag_callback(name, set, help)->group(heading_of(section_)));
}

void Declaration::move_to(Section section, std::initializer_list<const char*> names) {
  for (const char* name : names) app_->get_option(name)->group(heading_of(section));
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
  return Argument(
      app_->add_option(name, callback, help)->type_name(kind)->group(heading_of(section_)));
}

CLI::App& declare_family(CLI::App& program, const char* name, const char* summary,
                         const char* example) {
  CLI::App& app = *program.add_subcommand(name, summary);
  app.footer(example)->group(unlisted)->require_subcommand(0, 1);
  app.get_help_ptr()->group(heading_of(Section::common));
  return app;
}

void list_commands_under(CLI::App& program, const char* heading) {
  for (CLI::App* command : program.get_subcommands([](CLI::App* /*any*/) { return true; })) {
    if (command->get_group() == unlisted) command->group(heading);
  }
}

void parse_and_run(int argc, const char* const* argv, void (*declare)(CLI::App&, Options&)) {
  CLI::App program("Runs language models on CPUs with INT4 weights", "drywood");
  program.allow_windows_style_options(false);  // On Windows too, a path may begin with a slash.
  const char* const common = heading_of(Section::common);
  program.set_help_flag("-h,--help", "Print this help")->group(common);
  program.set_version_flag("--version", "drywood " + std::string(version()))
      ->description("Print the version")
      ->group(common);
  program.require_subcommand(0, 1);
  program.footer("drywood run hf:HuggingFaceTB/SmolLM2-360M-Instruct");
  Options options;
  declare(program, options);
  if (argc > 1 && argv[1] == completion_hook) {
    return print(completions(outline_of(program), std::vector<std::string>(argv + 2, argv + argc)));
  }
  std::string problem;
  std::vector<const char*> words(argv, argv + argc);
  try {
    if (argc > 1 && std::string_view(argv[1]) == "help") {
      words.erase(words.begin() + 1);
      words.push_back("--help");
    }
    program.parse(argc, words.data());
    if (commands_of(chosen_command(program)).empty()) return;
    problem = "a command is required";
  } catch (const CLI::CallForVersion& version) {
    return print(std::string(version.what()) + '\n');
  } catch (const CLI::CallForHelp&) {
    const CommandOutline command = outline_of(chosen_command(program));
    const std::optional<std::string> flag = mistaken_for_help(words);
    if (!flag) return print(help_text(command, help_width()));
    problem = explain_flag(command, flag->substr(0, flag->find('=')));
  } catch (const CLI::ExtrasError& error) {
    std::vector<std::string> extra = program.remaining(true);
    std::erase(extra, "--");
    const bool is_outer = !extra.empty() && argv[1] == extra.front();
    const CommandOutline command = outline_of(is_outer ? program : chosen_command(program));
    problem = extra.empty() ? error.what() : explain_extra(command, extra.front());
  } catch (const CLI::ArgumentMismatch& error) {
    problem = explain_count(error.what());
  } catch (const CLI::ParseError& error) {
    problem = error.what();
  }
  fail_usage("{}{} See `{} --help`", without_urls(problem, {argv, argv + argc}),
             problem.ends_with('?') ? "" : ".", outline_of(chosen_command(program)).path);
}

}  // namespace drywood::cli
