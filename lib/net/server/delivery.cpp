#include "server/delivery.hpp"

#include <algorithm>

#include "protocols/completions.hpp"

namespace drywood::server {
namespace {

constexpr std::size_t part_bytes = 16384;
constexpr Time peer_check_interval = 200;

using Kind = ReplyEvent::Kind;

/// Moves `cursor` on to the next text or end event of the reply. Gives nothing if the deadline
/// passes or the client leaves first.
std::optional<ReplyEvent> await_text(const Delivery& delivery, std::size_t& cursor, Time deadline) {
  for (;;) {
    const Time wait = std::clamp<Time>(deadline - steady_time(), 0, peer_check_interval);
    const auto event = delivery.lease->response().reply().event(cursor, Milliseconds(wait));
    if (!event) {
      if (wait == 0 || delivery.connection.peer_left()) return std::nullopt;
    } else if (event->kind == Kind::text || event->kind == Kind::end) {
      return event;
    } else {
      ++cursor;
    }
  }
}

void require_client(const Delivery& delivery) {
  if (delivery.connection.peer_left())
    throw ApiError(499, "cancelled", "the client closed the connection");
}

std::optional<ApiError> failure_of(const Delivery& delivery) {
  const std::optional<Error> error = delivery.lease->response().failure();
  if (!error) return std::nullopt;
  return ApiError::from({error->code, delivery.server.reword(error->message)});
}

/// The model that answers is known only once there is text, or the request has ended.
openai::CompletionWriter writer_for(const Delivery& delivery) {
  const StoredResponse& response = delivery.lease->response();
  const std::string model = response.reply().route().model;
  return {delivery.options, response.id(), response.created(), model,
          delivery.models.tokenizer(model)};
}

HttpResponse deliver_whole(const Delivery& delivery) {
  std::size_t end = SIZE_MAX;
  await_text(delivery, end, never);
  require_client(delivery);
  delivery.lease->seen = delivery.lease->delivered = true;
  if (const auto error = failure_of(delivery)) throw ApiError(*error);
  return {.body = writer_for(delivery).whole(*delivery.lease->response().completion())};
}

/// A cursor over the reply's log, which numbers its events as `EventId` says.
class EventStream {
 public:
  /// Passes over the events that the client has. Then it waits for the first text, for up to one
  /// heartbeat, so that an early failure still gets an HTTP status of its own.
  explicit EventStream(const Delivery& delivery)
      : delivery_(delivery),
        id_{delivery.key, delivery.lease->response().tag(), delivery.options.chat ? 0U : 1U} {
    for (; delivery.last_event && id_.number <= delivery.last_event->number; ++id_.number) {
      if (!advance(0))
        throw ApiError(400, "invalid_argument", "Last-Event-ID: the stream has no such event");
    }
    std::size_t start = 0;
    const auto first = await_text(delivery_, start, steady_time() + delivery_.server.heartbeat);
    require_client(delivery_);
    const auto error = first && first->kind == Kind::end ? failure_of(delivery_) : std::nullopt;
    if (error) throw ApiError(*error);
  }

  std::string next_part() {
    std::string part;
    for (Time deadline = steady_time() + delivery_.server.heartbeat; part.size() < part_bytes;
         deadline = 0) {
      const std::optional<Chunk> chunk = advance(deadline);
      if (!chunk) break;
      part += format_text("id: {}\ndata: {}\n\n", id_.text(), data_of(*chunk));
      ++id_.number;
    }
    if (error_) part += "data: " + std::exchange(error_, std::nullopt)->json() + "\n\n";
    if (part.empty() && ended_) {
      delivery_.lease->delivered = true;
      return {};
    }
    if (delivery_.connection.peer_left()) {
      delivery_.connection.cut();  // A proper end of the body could pass for a whole response.
      return {};
    }
    delivery_.lease->seen |= !part.empty();
    // No blank line follows: after an id, the openai client would take it for an empty event.
    return part.empty() ? ": waiting\n" : part;
  }

 private:
  enum class Chunk { role, text, finish, usage, done };

  /// Finds what the event with the number in `id_` is. Nothing if it has not come by the deadline,
  /// or if the stream has ended.
  std::optional<Chunk> advance(Time deadline) {
    const auto event = ended_ ? std::nullopt : await_text(delivery_, cursor_, deadline);
    if (!event) return std::nullopt;
    if (event->kind == Kind::end) error_ = failure_of(delivery_);
    ended_ = error_.has_value();
    if (ended_) return std::nullopt;
    if (id_.number == 0) return Chunk::role;
    if (event->kind == Kind::text) {
      ++cursor_;
      text_ = event->text;
      return Chunk::text;
    }
    if (++closing_chunks_ == 1) return Chunk::finish;
    if (closing_chunks_ == 2 && delivery_.options.include_usage) return Chunk::usage;
    ended_ = true;
    return Chunk::done;
  }

  std::string data_of(Chunk chunk) {
    if (!writer_) writer_ = writer_for(delivery_);
    switch (chunk) {
      case Chunk::role: return writer_->role_chunk();
      case Chunk::text: return writer_->text_chunk(text_);
      case Chunk::finish: return writer_->finish_chunk(*delivery_.lease->response().completion());
      case Chunk::usage: return writer_->usage_chunk(*delivery_.lease->response().completion());
      default: return "[DONE]";
    }
  }

  Delivery delivery_;
  openai::EventId id_;  // Of the next event.
  std::size_t cursor_ = 0;
  std::string_view text_;  // Of the last text event. It lies in the reply's log.
  int closing_chunks_ = 0;
  bool ended_ = false;
  std::optional<ApiError> error_;  // That is still to be sent.
  std::optional<openai::CompletionWriter> writer_;
};

}  // namespace

HttpResponse deliver(const Delivery& delivery) {
  if (!delivery.options.stream) return deliver_whole(delivery);
  return {.type = "text/event-stream",
          .headers = {{"Cache-Control", "no-store"}, {"X-Accel-Buffering", "no"}},
          .next_part = [stream = std::make_shared<EventStream>(delivery)] {
            return stream->next_part();
          }};
}

}  // namespace drywood::server
