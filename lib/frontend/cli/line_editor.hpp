// Reads what a person types at a terminal. The prompt and the echo go to stderr.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace drywood::cli {

struct TypedLine {
  enum class End { enter, ctrl_c, ctrl_d };

  End end = End::enter;
  std::string text{};  ///< It may hold line breaks, as LF.
  // What was pasted is text, even where it looks like a command or like a mark that goes on.
  bool starts_pasted = false;  ///< With a paste of several lines.
  bool ends_pasted = false;
};

class LineEditor {
 public:
  virtual ~LineEditor() = default;

  virtual TypedLine read(const std::string& prompt) = 0;
  /// Adds an entry to those that Up recalls.
  virtual void remember(const std::string& /*entry*/) {}
  /// A line of help for each key beyond the obvious ones.
  virtual const char* key_help() const { return ""; }
};

/// Gives longer lines that begin as `line` does. It may give others too.
using Completer = std::function<std::vector<std::string>(const std::string& line)>;

/// Needs terminals on stdin and stderr, which it keeps in its own modes for as long as it lives, so
/// that keys pressed during an answer wait unseen. Only a build with libedit defines it.
std::unique_ptr<LineEditor> make_libedit_editor(Completer complete);

/// The same where that is possible. Otherwise the terminal or console edits lines itself.
std::unique_ptr<LineEditor> make_line_editor(const Completer& complete);

}  // namespace drywood::cli
