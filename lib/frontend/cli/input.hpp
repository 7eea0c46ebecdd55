// What a user gives the command to read. Unlike the files of base/file.hpp, it may be a pipe, and
// the path "-" is stdin. Every failure names the file.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "cli/console.hpp"
#include "os/stream.hpp"

namespace drywood::cli {

constexpr std::size_t most_input_bytes = std::size_t{256} << 20;
constexpr std::size_t most_line_bytes = std::size_t{8} << 20;

/// For messages: the path, or "stdin" for "-".
inline std::string input_name(const fs::path& path) {
  return path == "-" ? "stdin" : path.string();
}

class Input {
 public:
  explicit Input(const fs::path& path);

  const std::string& name() const { return name_; }
  const os::Stream& stream() const { return stream_; }
  /// Reads once into `buffer`, which is empty at the end of the input.
  void read(std::string& buffer) const;

 private:
  std::string name_;
  os::Stream stream_{os::Standard::input};
};

/// All its bytes, up to 256 MiB.
std::string read_bytes(const fs::path& path);

/// As `read_bytes`, without a byte-order mark, and with LF for every line end. Refuses UTF-16.
std::string read_lines(const fs::path& path);

/// As `read_lines`, and refuses all that is not UTF-8.
std::string read_text(const fs::path& path);

/// Trims the text, but keeps the indentation of its first line. It must not be blank.
std::string_view without_blank_lines(std::string_view text);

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
  explicit LineReader(const fs::path& path) : input_(path) {}

  /// Waits for the next line. Nothing at the end of the input.
  std::optional<Line> next();

  // For a caller that has other things to wait for as well.

  /// The next line among the bytes that have been read.
  std::optional<Line> take();
  /// Reads once, which does not block if `stream()` is ready. Call it when `take` finds
  /// nothing.
  void fill();
  const os::Stream& stream() const { return input_.stream(); }
  /// Whether `fill` has met the end of the input.
  bool ended() const { return ended_; }

 private:
  std::optional<Line> end_line();

  Input input_;
  std::string buffer_;
  std::size_t taken_ = 0;
  Line line_{.number = 1};
  bool after_cr_ = false;
  bool ended_ = false;
};

}  // namespace drywood::cli
