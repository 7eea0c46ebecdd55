// Server-sent events, and the ids by which a stream is resumed.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace drywood::openai {

constexpr std::size_t max_document_bytes = std::size_t{8} << 20;

/// Throws `unavailable` if one event or JSON document of a server has passed that limit.
void check_document_size(std::size_t bytes);

/// Written "KEY:TAG:NUMBER". The events of a stream are numbered from 0, or for raw text, which
/// has no first event to name a role, from 1.
struct EventId {
  std::string key;    ///< The request's idempotency key.
  std::string tag{};  ///< Differs between responses, because a key may be used again.
  std::uint64_t number = 0;

  static std::optional<EventId> parse(const std::string& text);
  std::string text() const;
};

struct Event {
  std::string id{};  ///< Empty unless this very event has one.
  std::string data{};
  std::string name{};  ///< Its type, for a writer that gives one. A reader leaves it empty.
};

/// Only whole events come out, however the bytes were divided.
class EventReader {
 public:
  /// `on_event` returns whether more events are wanted. `on_comment` sees the server's heartbeats.
  EventReader(std::function<bool(const Event&)> on_event, std::function<void()> on_comment)
      : on_event_(std::move(on_event)), on_comment_(std::move(on_comment)) {}

  /// Whether more is wanted. Throws `unavailable` for an event of more than `max_document_bytes`.
  bool read(std::string_view bytes);

 private:
  bool end_line();

  std::function<bool(const Event&)> on_event_;
  std::function<void()> on_comment_;
  std::string line_;
  Event event_;  // Each line of its data ends with a line feed.
  bool first_line_ = true;
  bool after_return_ = false;
};

}  // namespace drywood::openai
