#include "line_reader.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "failure.hpp"

namespace drywood::cli {

void Line::require_whole(std::string_view origin) const {
  if (too_long) fail("{}: longer than the limit of {} MiB", origin, most_line_bytes >> 20);
}

LineReader::LineReader(fs::path path) : path_(std::move(path)) {
  if (path_ != "-") file_.emplace(path_, O_RDONLY);
}

int LineReader::descriptor() const { return file_ ? file_->descriptor() : STDIN_FILENO; }

std::optional<Line> LineReader::next() {
  for (;; fill()) {
    if (std::optional<Line> line = take(); line || ended_) return line;
  }
}

void LineReader::fill() {
  buffer_.resize(std::size_t{1} << 16);
  buffer_.resize(read_some(descriptor(), buffer_, path_));
  taken_ = 0;
  ended_ = buffer_.empty();
}

std::optional<Line> LineReader::take() {
  while (taken_ < buffer_.size()) {
    if (std::exchange(after_cr_, false) && buffer_[taken_] == '\n') ++taken_;
    const std::size_t end = std::min(buffer_.find_first_of("\r\n", taken_), buffer_.size());
    if (!line_.too_long) line_.text.append(buffer_, taken_, end - taken_);
    if (line_.number == 1) refuse_utf16(line_.text, path_);
    if (line_.text.size() > most_line_bytes) line_ = {.number = line_.number, .too_long = true};
    taken_ = end;
    if (end == buffer_.size()) break;
    after_cr_ = buffer_[taken_++] == '\r';
    if (std::optional<Line> line = end_line()) return line;
  }
  return ended_ ? end_line() : std::nullopt;
}

std::optional<Line> LineReader::end_line() {
  Line line = std::exchange(line_, {.number = line_.number + 1});
  // A mark may begin any line, where two files were joined.
  if (line.text.starts_with(byte_order_mark)) line.text.erase(0, byte_order_mark.size());
  if (!line.too_long && trimmed(line.text).empty()) return std::nullopt;
  return line;
}

}  // namespace drywood::cli
