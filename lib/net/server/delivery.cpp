#include "server/delivery.hpp"

#include <algorithm>
#include <cmath>

#include "protocols/response_writer.hpp"

namespace drywood::server {
namespace {

constexpr std::size_t part_bytes = 16384;
constexpr Time peer_check_interval = 50;

using Kind = ReplyEvent::Kind;

/// Gives nothing if the deadline passes or the client leaves first.
std::optional<ReplyEvent> await_event(const Delivery& delivery, std::size_t choice,
                                      std::size_t index, Time deadline) {
  for (;;) {
    const Time wait = std::clamp<Time>(deadline - steady_time(), 0, peer_check_interval);
    const auto event = delivery.lease->response().reply(choice).event(index, Milliseconds(wait));
    if (event || wait == 0 || delivery.connection.peer_left()) return event;
  }
}

void require_client(const Delivery& delivery) {
  if (delivery.connection.peer_left())
    throw ApiError(499, "cancelled", "the client closed the connection");
}

/// One choice that fails is the end of them all.
std::optional<ApiError> failure_of(const Delivery& delivery, std::size_t choice) {
  const std::optional<Error> error = delivery.lease->response().failure(choice);
  if (!error) return std::nullopt;
  delivery.lease->response().cancel(*error);
  return ApiError::from({error->code, delivery.server.reword(error->message)});
}

/// The model that answers is known only once its reply has an event.
std::unique_ptr<openai::ResponseWriter> writer_for(const Delivery& delivery) {
  const StoredResponse& response = delivery.lease->response();
  const std::string model = response.reply(0).route().model;
  const auto tokenizer = delivery.tokenizers.find(model);
  return openai::make_response_writer(
      {delivery.options, response.id(), response.created(),
       delivery.options.adapter.empty() ? model : delivery.options.adapter,
       tokenizer == delivery.tokenizers.end() ? std::nullopt : std::optional(tokenizer->second)});
}

HttpResponse deliver_whole(const Delivery& delivery) {
  std::optional<ApiError> error;
  for (std::size_t choice = 0; choice < delivery.options.choices() && !error; ++choice) {
    await_event(delivery, choice, SIZE_MAX, never);
    require_client(delivery);
    error = failure_of(delivery, choice);
  }
  delivery.lease->seen = delivery.lease->delivered = true;
  if (error) throw ApiError(*error);
  return {.body = writer_for(delivery)->whole(delivery.lease->response().completions())};
}

/// When a stream that has just sent something may send again. Each send takes a core from the model
/// and stalls its other threads, so fast streams send several events at once, and all at one time.
Time next_send_time(std::size_t streams) {
  const Time interval = std::min(100.0, 12 + 4 * static_cast<Time>(streams));
  return (std::floor(steady_time() / interval) + 1) * interval;
}

std::string event_text(const openai::Event& event) {
  return (event.id.empty() ? "" : format_text("id: {}\n", event.id)) +
         (event.name.empty() ? "" : format_text("event: {}\n", event.name)) +
         format_text("data: {}\n\n", event.data);
}

/// A cursor over the replies' logs, which numbers its events as `EventId` says. The choices are
/// sent one after another, so that an event has the same number for every reader.
class EventStream {
 public:
  /// Passes over the events that the client has. Then it waits for the reply to begin, for up to
  /// one heartbeat, so that an early failure still gets an HTTP status of its own.
  explicit EventStream(Delivery delivery)
      : delivery_(std::move(delivery)),
        id_{delivery_.key, delivery_.lease->response().tag(),
            delivery_.options.api == openai::Api::text ? 1U : 0U} {
    while (delivery_.last_event && id_.number <= delivery_.last_event->number) {
      if (take(0)) continue;
      throw ApiError(400, "invalid_argument", "Last-Event-ID: the stream has no such event");
    }
    const Time deadline = steady_time() + delivery_.server.heartbeat;
    std::optional<ReplyEvent> first;
    for (std::size_t index = 0; index == 0 || (first && first->kind == Kind::token); ++index) {
      first = await_event(delivery_, 0, index, deadline);
    }
    require_client(delivery_);
    const auto error = first && first->kind == Kind::end ? failure_of(delivery_, 0) : std::nullopt;
    if (error) throw ApiError(*error);
  }
  EventStream(const EventStream&) = delete;  // Its writer refers to its options.
  EventStream& operator=(const EventStream&) = delete;

  std::string next_part() {
    // Only the end of the reply cuts this pause short.
    if (!ended_ && next_send_ != 0) await_event(delivery_, choice_, SIZE_MAX, next_send_);
    std::string part;
    for (Time deadline = steady_time() + delivery_.server.heartbeat; part.size() < part_bytes;
         deadline = 0) {
      const std::optional<openai::Event> event = take(deadline);
      if (!event) break;
      part += event_text(*event);
    }
    if (failure_) part += event_text(*std::exchange(failure_, std::nullopt));
    if (part.empty() && ended_) {
      delivery_.lease->delivered = true;
      return {};
    }
    if (delivery_.connection.peer_left()) {
      delivery_.connection.cut();  // A proper end of the body could pass for a whole response.
      return {};
    }
    delivery_.lease->seen |= !part.empty();
    const bool caught_up = !part.empty() && part.size() < part_bytes;
    next_send_ = caught_up ? next_send_time(delivery_.connection.pinned_count()) : 0;
    // No blank line follows: after an id, the openai client would take it for an empty event.
    return part.empty() ? ": waiting\n" : part;
  }

 private:
  /// The next event. Nothing if it has not come by the deadline, or if the stream has ended.
  std::optional<openai::Event> take(Time deadline) {
    while (ready_.empty()) {
      const auto event = ended_ ? std::nullopt : await_event(delivery_, choice_, cursor_, deadline);
      if (!event) return std::nullopt;
      translate(*event);
      // Tokens that give no event may keep coming, so waiting would never notice this.
      if (ready_.empty() && deadline != 0 && delivery_.connection.peer_left()) return std::nullopt;
    }
    openai::Event event = std::move(ready_.front());
    ready_.pop_front();
    event.id = id_.text();
    ++id_.number;
    return event;
  }

  void translate(const ReplyEvent& event) {
    if (!writer_) writer_ = writer_for(delivery_);
    const auto error = event.kind == Kind::end ? failure_of(delivery_, choice_) : std::nullopt;
    if (error) {
      failure_ = writer_->failure(*error);
      ended_ = true;
      return;
    }
    if (cursor_++ == 0) writer_->begin_choice(choice_, ready_);
    if (event.kind != Kind::end) return writer_->add(event, ready_);
    StoredResponse& response = delivery_.lease->response();
    writer_->end_choice(*response.completion(choice_), ready_);
    cursor_ = 0;
    ended_ = ++choice_ == delivery_.options.choices();
    if (ended_) writer_->end(response.completions(), ready_);
  }

  const Delivery delivery_;
  openai::EventId id_;  // Of the next event.
  std::unique_ptr<openai::ResponseWriter> writer_;
  openai::Events ready_;
  std::size_t choice_ = 0;
  std::size_t cursor_ = 0;
  Time next_send_ = 0;
  bool ended_ = false;                    // All events are in `ready_`, or have been taken.
  std::optional<openai::Event> failure_;  // It has no id, since it cannot be resumed from.
};

}  // namespace

HttpResponse deliver(Delivery delivery) {
  if (!delivery.options.stream) return deliver_whole(delivery);
  return {.type = "text/event-stream",
          .headers = {{"Cache-Control", "no-store"}, {"X-Accel-Buffering", "no"}},
          .next_part = [stream = std::make_shared<EventStream>(std::move(delivery))] {
            return stream->next_part();
          }};
}

}  // namespace drywood::server
