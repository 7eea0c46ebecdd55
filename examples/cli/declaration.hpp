// How a command declares its arguments, without seeing CLI11, which is slow to compile.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "commands.hpp"
#include "failure.hpp"
#include "numbers.hpp"

namespace CLI {
class App;
class Option;
}  // namespace CLI

namespace drywood::cli {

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

  Declaration(CLI::App& program, Options& options, const char* name, const char* summary,
              const char* example, void (*command)(const Options&));

  Argument flag(const char* name, bool& target, const char* help);
  Argument value(const char* name, const char* kind, const char* help, const Receiver& receive);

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

  void real(const char* name, std::optional<float>& target, RealRange range, const char* help) {
    value(name, "X", help, [&target, range](const std::string& given) {
      target = static_cast<float>(parse_real(given, range));
    });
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
  CLI::App* app_;
};

/// Parses the command line, and does what it asks. `declare` adds the commands.
void parse_and_run(int argc, const char* const* argv, void (*declare)(CLI::App&, Options&));

}  // namespace drywood::cli
