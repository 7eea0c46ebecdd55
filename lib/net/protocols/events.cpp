#include "protocols/events.hpp"

#include <utility>

#include "base/strings.hpp"

namespace drywood::openai {

void check_document_size(std::size_t bytes) {
  if (bytes <= max_document_bytes) return;
  fail(ErrorCode::unavailable, "it sent an event or a document of more than {} bytes",
       max_document_bytes);
}

std::optional<EventId> EventId::parse(const std::string& text) {
  const std::size_t colon = text.rfind(':');
  const std::size_t earlier = text.substr(0, colon).rfind(':');
  const auto number = parse_unsigned(text.substr(colon + 1));
  if (earlier == std::string::npos || !number) return std::nullopt;
  return EventId{text.substr(0, earlier), text.substr(earlier + 1, colon - earlier - 1), *number};
}

std::string EventId::text() const { return format_text("{}:{}:{}", key, tag, number); }

bool EventReader::read(std::string_view bytes) {
  while (!bytes.empty()) {
    if (std::exchange(after_return_, false) && bytes.front() == '\n') bytes.remove_prefix(1);
    const std::size_t end = bytes.find_first_of("\r\n");
    line_ += bytes.substr(0, end);
    check_document_size(line_.size() + event_.data.size());
    if (end == std::string_view::npos) break;
    after_return_ = bytes[end] == '\r';
    bytes.remove_prefix(end + 1);
    if (!end_line()) return false;
    line_.clear();
  }
  return true;
}

bool EventReader::end_line() {
  constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
  std::string_view line = line_;
  if (std::exchange(first_line_, false) && line.starts_with(byte_order_mark)) {
    line.remove_prefix(byte_order_mark.size());
  }
  if (line.empty()) {
    Event event = std::exchange(event_, {});
    if (!event.data.empty()) event.data.pop_back();
    return event.data.empty() || on_event_(event);
  }
  const std::string_view field = line.substr(0, line.find(':'));
  std::string_view value = line.substr(field.size());
  if (!value.empty()) value.remove_prefix(value.starts_with(": ") ? 2 : 1);
  if (field.empty()) on_comment_();
  if (field == "id") event_.id = value;
  if (field == "data") event_.data.append(value).push_back('\n');
  // Forks of llama.cpp's older server, such as ik_llama.cpp, give an error a field of its own.
  if (field == "error") event_.data.assign("{\"error\":").append(value).append("}\n");
  return true;
}

}  // namespace drywood::openai
