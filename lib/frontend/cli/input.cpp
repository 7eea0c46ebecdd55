#include "cli/input.hpp"

#include "base/strings.hpp"

namespace drywood::cli {
namespace {

constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";

void refuse_utf16(std::string_view start, const fs::path& path) {
  // Without a byte-order mark, UTF-16 shows by the zero half of its first ASCII character.
  if (start.starts_with("\xFF\xFE") || start.starts_with("\xFE\xFF") ||
      start.substr(0, 2).find('\0') != start.npos) {
    fail("{}: the text is UTF-16. Save it as UTF-8", input_name(path));
  }
}

}  // namespace

Input::Input(const fs::path& path) : name_(input_name(path)) {
  if (path != "-") check_file(stream_.open_to_read(path), "open it", name_);
}

void Input::read(std::string& buffer) const {
  buffer.resize(std::size_t{1} << 16);
  std::span<char> room = buffer;
  check_file(stream_.read(room), "read it", name_);
  buffer.resize(room.size());
}

std::string read_bytes(const fs::path& path) {
  const Input input(path);
  std::string bytes;
  for (std::string piece; input.read(piece), !piece.empty(); bytes += piece) {
    if (bytes.size() + piece.size() > most_input_bytes)
      fail("{}: larger than the limit of 256 MiB. Split it", input.name());
  }
  return bytes;
}

std::string read_lines(const fs::path& path) {
  std::string text = read_bytes(path);
  refuse_utf16(text, path);
  std::size_t kept = 0;
  for (std::size_t i = text.starts_with(byte_order_mark) ? 3 : 0; i < text.size(); ++i) {
    if (text[i] == '\r' && text[i + 1] == '\n') continue;
    text[kept++] = text[i] == '\r' ? '\n' : text[i];
  }
  text.resize(kept);
  return text;
}

std::string read_text(const fs::path& path) {
  std::string text = read_lines(path);
  if (const std::size_t zero = text.find('\0'); zero != std::string::npos) {
    fail("{}: not text: it has a zero byte near offset {}. Remove it", input_name(path), zero);
  }
  if (valid_utf8_size(text) < text.size())
    fail("{}: not UTF-8 text. Save it as UTF-8", input_name(path));
  return text;
}

std::string_view without_blank_lines(std::string_view text) {
  const std::string_view content = trimmed(text);
  const auto first = static_cast<std::size_t>(content.data() - text.data());
  const std::size_t start = text.rfind('\n', first) + 1;
  return text.substr(start, first + content.size() - start);
}

void Line::require_whole(std::string_view origin) const {
  if (too_long) fail("{}: longer than the limit of {} MiB", origin, most_line_bytes >> 20);
}

std::optional<Line> LineReader::next() {
  for (;; fill()) {
    if (std::optional<Line> line = take(); line || ended_) return line;
  }
}

void LineReader::fill() {
  input_.read(buffer_);
  taken_ = 0;
  ended_ = buffer_.empty();
}

std::optional<Line> LineReader::take() {
  while (taken_ < buffer_.size()) {
    if (std::exchange(after_cr_, false) && buffer_[taken_] == '\n') ++taken_;
    const std::size_t end = std::min(buffer_.find_first_of("\r\n", taken_), buffer_.size());
    if (!line_.too_long) line_.text.append(buffer_, taken_, end - taken_);
    if (line_.number == 1) refuse_utf16(line_.text, input_.name());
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
