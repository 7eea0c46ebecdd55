// Makes messages and commands of the lines that a person types, and keeps their history.
#pragma once

#include <optional>

#include "cli/console.hpp"
#include "cli/line_editor.hpp"

namespace drywood::cli {

struct ChatEntry {
  std::string command{};  ///< Such as "/set". Empty for a message.
  std::string text{};     ///< The message, or what follows the command.
};

/// What was typed in earlier chats, as a JSON string on each line.
class HistoryFile {
 public:
  /// Fails if the file holds something else. An empty path stands for no file.
  explicit HistoryFile(fs::path path);

  std::vector<std::string> entries() const;
  /// After a failure it says so, and keeps nothing more.
  void add(const std::string& entry);

 private:
  fs::path path_;
};

class ChatInput {
 public:
  ChatInput(HistoryFile history, const Completer& complete);

  /// Waits for an entry that is not blank. Nothing after Ctrl-D.
  std::optional<ChatEntry> next(const std::string& prompt);
  std::string help() const;

 private:
  /// Reads on while a line ends with a backslash, or three quotes are open.
  TypedLine read_lines(const std::string& prompt);

  HistoryFile history_;
  std::unique_ptr<LineEditor> editor_;
};

/// Replaces the file in one step. A new one is its owner's alone.
void write_private_file(const fs::path& path, std::string_view text);

}  // namespace drywood::cli
