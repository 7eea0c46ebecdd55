// Divides the bytes from a terminal into keys and pastes.
#pragma once

#include <optional>
#include <string>

#include "cli/input.hpp"

namespace drywood::cli {

// These ask a terminal to mark the ends of each paste (xterm's bracketed paste), and to stop that.
constexpr std::string_view mark_pastes = "\x1b[?2004h";
constexpr std::string_view stop_marking_pastes = "\x1b[?2004l";

struct Key {
  /// One character or one whole escape sequence, or else the pasted text with LF for each line end.
  /// It is valid UTF-8. A paste is cut only well beyond `most_line_bytes`.
  std::string text{};
  bool pasted = false;
};

class KeyReader {
 public:
  /// Waits for a key. Nothing if the terminal is gone.
  std::optional<Key> next();

 private:
  /// Reads until `count` bytes are waiting, and returns whether they came.
  bool await(std::size_t count);
  std::string take(std::size_t count);
  std::size_t sequence_size();
  Key read_paste();

  Input input_{"-"};
  std::string waiting_;
};

}  // namespace drywood::cli
