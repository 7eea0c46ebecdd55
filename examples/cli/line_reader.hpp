// Text that arrives a line at a time, in bounded memory.
#pragma once

#include <cstddef>
#include <optional>
#include <string>

#include "files.hpp"

namespace drywood::cli {

constexpr std::size_t most_line_bytes = std::size_t{8} << 20;

struct Line {
  std::size_t number = 0;
  std::string text{};     ///< Without its line end or a byte-order mark.
  bool too_long = false;  ///< It passed `most_line_bytes`, so its text was dropped.

  /// Fails if it was too long. `origin` begins the message.
  void require_whole(std::string_view origin) const;
};

/// Yields the lines that are not blank. A line ends at LF, CRLF or CR. Refuses UTF-16.
class LineReader {
 public:
  /// The path "-" is stdin.
  explicit LineReader(fs::path path);

  /// Waits for the next line. Nothing at the end of the input.
  std::optional<Line> next();

  // For a caller that has other things to wait for as well.

  /// The next line among the bytes that have been read.
  std::optional<Line> take();
  /// Reads once, which does not block if `descriptor()` is ready. Call it when `take` finds
  /// nothing.
  void fill();
  int descriptor() const;
  /// Whether `fill` has met the end of the input.
  bool ended() const { return ended_; }

 private:
  std::optional<Line> end_line();

  fs::path path_;
  std::optional<File> file_;
  std::string buffer_;
  std::size_t taken_ = 0;
  Line line_{.number = 1};
  bool after_cr_ = false;
  bool ended_ = false;
};

}  // namespace drywood::cli
