// The text of --help. tests/compat/common.sh reads the commands and the flags from it.
#include <sstream>

#include "base/strings.hpp"
#include "cli/outline.hpp"

namespace drywood::cli {
namespace {

class HelpWriter {
 public:
  explicit HelpWriter(std::size_t width) : width_(width) {}

  /// A heading is written before its first row.
  void row(const std::string& heading, const std::string& name, const std::string& help,
           std::size_t column) {
    if (std::exchange(heading_, heading) != heading) text_ += '\n' + heading + ":\n";
    std::string line = "  " + name;
    if (line.size() + 2 > column) text_ += std::exchange(line, {}) + '\n';
    std::istringstream words(help);
    for (std::string word; words >> word; line += word) {
      if (line.size() > column && line.size() + 1 + word.size() > width_) {
        text_ += std::exchange(line, {}) + '\n';
      }
      line.resize(std::max(line.size() + 1, column), ' ');
    }
    text_ += line + '\n';
  }

  const std::string& text() const { return text_; }

 private:
  std::size_t width_;
  std::string heading_;
  std::string text_;
};

std::string flag_with_kind(const ArgumentOutline& flag) {
  if (flag.name == "--help") return "-h, --help";
  return flag.kind.empty() ? flag.name : flag.name + ' ' + flag.kind;
}

std::string usage_of(const CommandOutline& command) {
  std::string usage = command.path;
  for (const ArgumentOutline& operand : command.operands) {
    const std::string name = operand.name + (operand.repeated ? "..." : "");
    usage += operand.required ? ' ' + name : " [" + name + ']';
  }
  for (const ArgumentOutline& flag : command.flags) {
    if (flag.required) usage += ' ' + flag_with_kind(flag) + (flag.repeated ? "..." : "");
  }
  return usage + (command.commands.empty() ? " [FLAGS]" : " COMMAND ...");
}

}  // namespace

const char* heading_of(Section section) {
  switch (section) {
    case Section::common: break;
    case Section::answers: return "Prompts and answers";
    case Section::sampling: return "Sampling";
    case Section::constraints: return "Constraints and tools";
    case Section::fitting: return "Calibration, pruning and tuning";
    case Section::load: return "The load test";
    case Section::access: return "Access";
    case Section::gateway: return "Several models, and other servers";
    case Section::limits: return "Limits and time-outs";
    case Section::model: return "The model";
    case Section::speed: return "Speed and memory";
    case Section::health: return "Heat and checks";
    case Section::store: return "Page stores";
  }
  return "Common flags";
}

std::string help_text(const CommandOutline& command, std::size_t width) {
  const std::size_t column = command.commands.empty() ? 28 : 15;
  HelpWriter writer(width);
  for (const CommandOutline& inner : command.commands) {
    writer.row(inner.heading, inner.name, inner.summary, column);
  }
  for (const ArgumentOutline& operand : command.operands) {
    writer.row("Arguments", operand.name, operand.help, column);
  }
  const bool grouped = std::ranges::any_of(command.flags, [](const ArgumentOutline& flag) {
    return flag.heading != heading_of(Section::common);
  });
  for (int section = 0; section <= static_cast<int>(Section::store); ++section) {
    for (const ArgumentOutline& flag : command.flags) {
      if (flag.heading != heading_of(static_cast<Section>(section))) continue;
      writer.row(grouped ? flag.heading : "Flags", flag_with_kind(flag), flag.help, column);
    }
  }
  const std::string more =
      command.commands.empty()
          ? ""
          : format_text("\n`{} COMMAND --help` lists a command's flags.\n", command.path);
  return format_text("{}\n\nUsage: {}\n\nExample:\n  {}\n{}{}", command.summary, usage_of(command),
                     command.example, writer.text(), more);
}

}  // namespace drywood::cli
