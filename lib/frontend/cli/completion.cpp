// Shell completion. Each shell's script only passes the words to the command, which answers from
// the parser's declarations, so a script that was saved long ago still knows today's flags.
#include <sstream>

#include "base/strings.hpp"
#include "cli/declaration.hpp"

namespace drywood::cli {
namespace {

// Bash splits words at colons and equals signs too, and replaces only the last piece, which is $2.
constexpr std::string_view bash_script = R"sh(_drywood() {
  local line=${COMP_LINE:0:COMP_POINT} words found
  # shellcheck disable=SC2162
  read -a words <<<"$line"
  [[ $line != *[^\\]' ' ]] || words+=('')
  local last=${words[${#words[@]} - 1]}
  COMPREPLY=()
  while IFS= read -r found; do
    [[ $found != files ]] || return 0
    found=${found%%$'\t'*}
    COMPREPLY+=("${found#"${last%"$2"}"}")
  done < <("${1/#\~\//$HOME/}" __complete "${words[@]:1}" 2>/dev/null)
  compopt +o default 2>/dev/null
}
complete -o default -F _drywood drywood
)sh";

constexpr std::string_view zsh_script = R"sh(#compdef drywood
_drywood() {
  local -a found
  found=(${(f)"$(${(Q)words[1]/#\~\//$HOME/} __complete "${(@Q)words[2,CURRENT-1]}" "${(Q)PREFIX}" 2>/dev/null)"})
  if [[ $found[1] == files ]]; then
    compset -P '--[^=]#='
    _files
  else
    found=(${found//:/\\:})
    found=(${${found%$'\t'}/$'\t'/:})
    _describe drywood found
  fi
}
if [[ $funcstack[1] == _drywood ]]; then _drywood; else compdef _drywood drywood; fi
)sh";

constexpr std::string_view fish_script = R"sh(function __drywood_complete
    set -l words (commandline --current-process --tokenize --cut-at-cursor)
    set -l last (commandline --current-token --cut-at-cursor)
    command -q $words[1]; and $words[1] __complete $words[2..-1] "$last" 2>/dev/null
end
complete -c drywood --erase
complete -c drywood --no-files --arguments '(__drywood_complete | string match --invert files)'
complete -c drywood --condition 'contains files (__drywood_complete)' --force-files
)sh";

constexpr std::string_view path_kinds[]{"MODEL", "FLOAT_MODEL", "SOURCE",   "OUTPUT", "FILE",
                                        "DIR",   "FOLDER",      "REQUESTS", "CASES"};

const ArgumentOutline* flag_named(const CommandOutline& command, std::string_view name) {
  const auto found = std::ranges::find(command.flags, name, &ArgumentOutline::name);
  return found != command.flags.end() ? &*found : nullptr;
}

std::string offer(std::string_view typed, const std::string& word, std::string_view help = {}) {
  return word.starts_with(typed) ? format_text("{}\t{}\n", word, help) : "";
}

/// In `kind`, a word in capitals stands for a value, and any other is one. `start` is what comes
/// before the value in its word.
std::string complete_value(const std::string& kind, const std::string& start,
                           const std::string& typed) {
  std::string offers;
  bool takes_path = false;
  std::istringstream alternatives(kind.substr(kind.find(']') + 1));
  for (std::string one; std::getline(alternatives, one, '|');) {
    takes_path = takes_path || std::ranges::count(path_kinds, one) != 0;
    if (ascii_lower(one) == one) offers += offer(typed, start + one);
    const bool is_model = one.ends_with("MODEL") || one == "SOURCE";
    if (!is_model || !typed.starts_with(start + "hf")) continue;
    for (const std::string& name : cached_models()) offers += offer(typed, start + name);
  }
  return offers.empty() && takes_path ? "files\n" : offers;
}

void completion_command(const Options& options) { print(options.script); }

}  // namespace

std::string completions(const CommandOutline& program, std::span<const std::string> words) {
  if (words.empty()) return {};
  const CommandOutline* command = &program;
  const ArgumentOutline* awaiting = nullptr;  // A flag whose value comes next.
  std::size_t operands = 0;
  bool only_operands = false;
  for (const std::string& word : words.first(words.size() - 1)) {
    if (std::exchange(awaiting, nullptr) != nullptr) continue;
    const auto inner = std::ranges::find(command->commands, word, &CommandOutline::name);
    if (inner != command->commands.end()) {
      command = &*inner;
    } else if (only_operands || !word.starts_with("--")) {
      ++operands;
    } else if (const ArgumentOutline* flag = flag_named(*command, word)) {
      awaiting = flag->kind.empty() ? nullptr : flag;
    }
    only_operands = only_operands || word == "--";
  }

  const std::string& typed = words.back();
  if (awaiting != nullptr) return complete_value(awaiting->kind, "", typed);
  std::string offers;
  if (typed.starts_with('-') && !only_operands) {
    const std::size_t equals = typed.find('=');
    const ArgumentOutline* const given = flag_named(*command, typed.substr(0, equals));
    if (given != nullptr && equals != typed.npos) {
      return complete_value(given->kind, typed.substr(0, equals + 1), typed);
    }
    for (const ArgumentOutline& flag : command->flags) offers += offer(typed, flag.name, flag.help);
    return offers;
  }
  if (operands == 0) {
    for (const CommandOutline& inner : command->commands) {
      offers += offer(typed, inner.name, inner.summary);
    }
  }
  const std::vector<ArgumentOutline>& declared = command->operands;
  if (declared.empty() || (operands >= declared.size() && !declared.back().repeated)) return offers;
  const ArgumentOutline& operand = declared[std::min(operands, declared.size() - 1)];
  return complete_value(operand.kind.empty() ? operand.name : operand.kind, "", typed);
}

void declare_completion(CLI::App& program, Options& options) {
  Declaration command(program, options, "completion", "Print a script for a shell's Tab key",
                      "source <(drywood completion bash)", completion_command);
  command.withdraw("--json");
  command
      .choice<std::string_view, std::string_view>(
          "SHELL", options.script,
          {{"bash", bash_script}, {"zsh", zsh_script}, {"fish", fish_script}}, "bash, zsh or fish")
      .required();
}

}  // namespace drywood::cli
