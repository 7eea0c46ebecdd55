// What the parser knows of a command, as plain data. Help and shell completion are made from it.
#pragma once

#include <span>
#include <string>
#include <vector>

namespace drywood::cli {

/// The groups of flags, in the order in which help shows them.
enum class Section {
  common,
  answers,
  sampling,
  constraints,
  fitting,
  load,
  access,
  gateway,
  limits,
  model,
  speed,
  health,
  store,
};

const char* heading_of(Section section);

struct ArgumentOutline {
  std::string name;  ///< Such as "--seed" or "MODEL".
  std::string
      kind;  ///< Of a flag's value, such as "N" or "off|lookup|MODEL". Empty if it has none.
  std::string help;
  std::string heading;
  bool required = false;
  bool repeated = false;
};

struct CommandOutline {
  std::string name;
  std::string path;  ///< Such as "drywood cache list".
  std::string summary;
  std::string heading;  ///< Under which its parent lists it.
  std::string example;
  std::vector<ArgumentOutline> operands{};
  std::vector<ArgumentOutline> flags{};
  std::vector<CommandOutline> commands{};
};

std::string help_text(const CommandOutline& command, std::size_t width);

/// What the scripts of `drywood completion` run, with the words up to the cursor after it.
constexpr std::string_view completion_hook = "__complete";

/// The line "files" if the shell is to complete the last word as a path. Otherwise a line for each
/// word that it may become, with a tab and a description.
std::string completions(const CommandOutline& program, std::span<const std::string> words);

}  // namespace drywood::cli
