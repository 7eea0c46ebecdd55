// Results go to stdout; notes and progress go to stderr.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

namespace drywood::cli {

/// Makes a closed pipe, a closed stream and a file size limit show as failed writes.
void prepare_streams();

/// Writes to stdout at once, or fails.
void print(std::string_view text);

/// Writes one line to stderr, in the command's terms. Control characters, which a file or a server
/// may have supplied, are escaped.
void note(std::string_view line);

/// Writes to stderr as it is, and only if that is a terminal.
void show_on_terminal(std::string_view text);

/// Such as "269.1 MB".
std::string size_text(std::uint64_t bytes);

/// A line on stderr at the first update, and under it, on a terminal, a bar that vanishes with
/// this. Long work also shows the time left; without a terminal, as a line each minute.
class ProgressBar {
 public:
  explicit ProgressBar(std::string title) : title_(std::move(title)) {}
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  void update(std::uint64_t done, std::uint64_t total);

 private:
  std::string title_;
  bool started_ = false;
  std::chrono::steady_clock::time_point begun_ = std::chrono::steady_clock::now();
  std::chrono::steady_clock::time_point drawn_;
  std::chrono::steady_clock::time_point noted_ = begun_;
};

}  // namespace drywood::cli
