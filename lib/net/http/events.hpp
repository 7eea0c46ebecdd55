// Splits the bytes of one connection into server-sent events.
#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace drywood::http {

struct Event {
  std::string id{};  ///< Empty unless this very event has one.
  std::string data{};
};

/// Only whole events come out, however the bytes were divided.
class EventReader {
 public:
  /// `take` returns whether more events are wanted. `hear_comment` sees the server's heartbeats.
  EventReader(std::function<bool(const Event&)> take, std::function<void()> hear_comment)
      : take_(std::move(take)), hear_comment_(std::move(hear_comment)) {}

  /// Whether more is wanted. Throws `unavailable` for an event of more than `most_document_bytes`.
  bool read(std::string_view bytes);

 private:
  bool end_line();

  std::function<bool(const Event&)> take_;
  std::function<void()> hear_comment_;
  std::string line_;
  Event event_;  // Each line of its data ends with a line feed.
  bool first_line_ = true;
  bool after_return_ = false;
};

}  // namespace drywood::http
