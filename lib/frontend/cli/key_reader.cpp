#include "cli/key_reader.hpp"

#include "base/strings.hpp"

namespace drywood::cli {
namespace {

constexpr std::string_view paste_start = "\x1b[200~";
constexpr std::string_view paste_end = "\x1b[201~";

std::string cleaned(std::string_view bytes) {
  std::string text;
  for (Utf8Char next; !bytes.empty(); bytes.remove_prefix(next.size)) {
    next = read_utf8(bytes);
    // Terminals send a pasted line end as CR.
    if (next.code == 0 || bytes.starts_with("\r\n")) continue;
    append_utf8(text, next.code == '\r' ? U'\n' : next.code);
  }
  return text;
}

}  // namespace

bool KeyReader::await(std::size_t count) {
  for (std::string piece; waiting_.size() < count; waiting_ += piece) {
    if (!guard([&] { input_.read(piece); }) || piece.empty()) return false;
  }
  return true;
}

std::string KeyReader::take(std::size_t count) {
  std::string taken = waiting_.substr(0, count);
  waiting_.erase(0, count);
  return taken;
}

// The forms are those of ECMA-48, and ESC before another key, which is how Alt is sent.
std::size_t KeyReader::sequence_size() {
  if (!await(2)) return 1;
  const auto second = static_cast<unsigned char>(waiting_[1]);
  if (second != '[' && second != 'O') {
    return second == '\r' || second == '\n' || (second >= ' ' && second < 0x80) ? 2 : 1;
  }
  std::size_t size = 2;
  while (await(size + 1) && waiting_[size] >= ' ' && waiting_[size] < '@') ++size;
  return size < waiting_.size() && waiting_[size] >= '@' && waiting_[size] <= '~' ? size + 1 : size;
}

Key KeyReader::read_paste() {
  std::string bytes;
  for (;;) {
    const std::size_t end = waiting_.find(paste_end);
    // The last few bytes may begin the mark.
    const std::size_t unsure = std::min(waiting_.size(), paste_end.size());
    const std::string piece = take(end != std::string::npos ? end : waiting_.size() - unsure);
    if (bytes.size() <= 2 * most_line_bytes) bytes += piece;
    if (end != std::string::npos) break;
    if (!await(unsure + 1)) break;
    // A Ctrl-C that comes alone is the way out of a paste whose end was lost.
    if (waiting_.substr(unsure) == "\x03") return {.text = take(waiting_.size()).substr(unsure)};
  }
  take(paste_end.size());
  return {.text = cleaned(bytes), .pasted = true};
}

std::optional<Key> KeyReader::next() {
  for (;;) {
    if (!await(1)) return std::nullopt;
    if (waiting_[0] == '\x1b') {
      std::string sequence = take(sequence_size());
      return sequence == paste_start ? read_paste() : Key{.text = std::move(sequence)};
    }
    while (read_utf8(waiting_).truncated && await(waiting_.size() + 1)) continue;
    const Utf8Char first = read_utf8(waiting_);
    std::string text = take(first.size);
    if (first.valid) return Key{.text = std::move(text)};
  }
}

}  // namespace drywood::cli
