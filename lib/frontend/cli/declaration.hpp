// How a command declares its arguments, without seeing CLI11, which is slow to compile.
#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "cli/commands.hpp"
#include "cli/outline.hpp"
#include "request/fields.hpp"

namespace CLI {
class App;
class Option;
}  // namespace CLI

namespace drywood::cli {

struct WholeRange {
  std::uint64_t least = 0;
  std::uint64_t most = UINT64_MAX;
};

// Numbers that people type. Each function fails on a bad one, and says what it expected.
std::uint64_t parse_whole(std::string_view text, WholeRange range);
double parse_real(const std::string& text, NumberRange range);
/// Bytes, from such as "4096", "64M" (powers of 1,000) or "1.5Gi" (powers of 1,024).
std::uint64_t parse_size(const std::string& text);

/// One declared flag or operand.
class Argument {
 public:
  explicit Argument(CLI::Option* option) : option_(option) {}
  Argument required();
  Argument excludes(Argument other);
  /// A flag may be given several times, and an operand may be several words.
  Argument repeated();

 private:
  CLI::Option* option_;
};

/// Declares one command's arguments. CLI11 hands every value over as text, because its own
/// conversions wrap negative numbers, read 010 as 8 and split "[INST]" as a list.
class Declaration {
 public:
  using Receiver = std::function<void(const std::string&)>;
  using ListReceiver = std::function<void(const std::vector<std::string>&)>;

  Declaration(CLI::App& program, Options& options, const char* name, const char* summary,
              const char* example, void (*command)(const Options&));

  /// While it lives, the flags that are declared go under that section of the help.
  class InSection {
   public:
    InSection(Declaration& command, Section section)
        : current_(command.section_), outer_(std::exchange(current_, section)) {}
    InSection(const InSection&) = delete;
    InSection& operator=(const InSection&) = delete;
    ~InSection() { current_ = outer_; }

   private:
    Section& current_;
    Section outer_;
  };

  /// Moves flags that came with a group of them to another section.
  void move_to(Section section, std::initializer_list<const char*> names);

  Argument flag(const char* name, bool& target, const char* help);
  Argument value(const char* name, const char* kind, const char* help, const Receiver& receive);
  /// A flag that may be repeated. `receive` gets all its values at once, none of them empty.
  Argument values(const char* name, const char* kind, const char* help,
                  const ListReceiver& receive);

  template <class Target>
  Argument text(const char* name, const char* kind, Target& target, const char* help) {
    return value(name, kind, help, [&target](const std::string& given) { target = given; });
  }

  void operand(const char* name, std::string& target, const char* help) {
    text(name, "", target, help).required();
  }

  template <class Target>
  void whole(const char* name, Target& target, WholeRange range, const char* help) {
    value(name, "N", help,
          [&target, range](const std::string& given) { target = parse_whole(given, range); });
  }

  template <class Target>
  void size(const char* name, Target& target, const char* help) {
    value(name, "SIZE", help, [&target](const std::string& given) { target = parse_size(given); });
  }

  /// Takes back a flag that came with a group of them.
  void withdraw(const char* name);

  /// `target` gets the number times `unit`.
  template <class Target>
  void real(const char* name, const char* kind, Target& target, NumberRange range, const char* help,
            double unit = 1) {
    value(name, kind, help, [&target, range, unit](const std::string& given) {
      target = Target(unit * parse_real(given, range));
    });
  }

  /// A file, a folder or the like, which cannot be empty.
  template <class Target>
  void path(const char* name, const char* kind, Target& target, const char* help) {
    value(name, kind, help, [&target](const std::string& given) { target = nonempty(given); });
  }

  Argument list(const char* name, const char* kind, std::vector<std::string>& target,
                const char* help) {
    return values(name, kind, help,
                  [&target](const std::vector<std::string>& given) { target = given; });
  }

  template <class Target, class Value>
  Argument choice(const char* name, Target& target,
                  const std::vector<std::pair<std::string, Value>>& choices, const char* help) {
    std::string names;
    for (const auto& entry : choices) names += (names.empty() ? "" : "|") + entry.first;
    return value(name, names.c_str(), help, [&target, choices, names](const std::string& given) {
      for (const auto& entry : choices) {
        if (entry.first != given) continue;
        target = entry.second;
        return;
      }
      fail("expected {}, found \"{}\"", names, given);
    });
  }

 private:
  static const std::string& nonempty(const std::string& given);
  Argument add_option(const char* name, const char* kind, const char* help,
                      const ListReceiver& receive);

  CLI::App* app_;
  Section section_ = Section::common;
};

/// A command that only holds others.
CLI::App& declare_family(CLI::App& program, const char* name, const char* summary,
                         const char* example);

/// Lists under `heading` the commands that have been declared since the last call.
void list_commands_under(CLI::App& program, const char* heading);

/// Parses the command line, and does what it asks. `declare` adds the commands.
void parse_and_run(int argc, const char* const* argv, void (*declare)(CLI::App&, Options&));

}  // namespace drywood::cli
