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
std::optional<ReplyEvent> await_text(const Delivery& delivery, std::size_t choice,
                                     std::size_t& cursor, Time deadline) {
  for (;;) {
    const Time wait = std::clamp<Time>(deadline - steady_time(), 0, peer_check_interval);
    const auto event = delivery.lease->response().reply(choice).event(cursor, Milliseconds(wait));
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

/// One choice that fails is the end of them all.
std::optional<ApiError> failure_of(const Delivery& delivery, std::size_t choice) {
  const std::optional<Error> error = delivery.lease->response().failure(choice);
  if (!error) return std::nullopt;
  delivery.lease->response().cancel(*error);
  return ApiError::from({error->code, delivery.server.reword(error->message)});
}

/// The model that answers is known only once there is text, or the request has ended.
openai::CompletionWriter writer_for(const Delivery& delivery) {
  const StoredResponse& response = delivery.lease->response();
  const std::string model = response.reply(0).route().model;
  return {delivery.options, response.id(), response.created(), model,
          delivery.models.tokenizer(model)};
}

HttpResponse deliver_whole(const Delivery& delivery) {
  std::optional<ApiError> error;
  for (std::size_t choice = 0; choice < delivery.options.choices && !error; ++choice) {
    std::size_t end = SIZE_MAX;
    await_text(delivery, choice, end, never);
    require_client(delivery);
    error = failure_of(delivery, choice);
  }
  delivery.lease->seen = delivery.lease->delivered = true;
  if (error) throw ApiError(*error);
  return {.body = writer_for(delivery).whole(delivery.lease->response().completions())};
}

/// A cursor over the replies' logs, which numbers its events as `EventId` says. The choices are
/// sent one after another, so that an event has the same number for every reader.
class EventStream {
 public:
  /// Passes over the events that the client has. Then it waits for the first text, for up to one
  /// heartbeat, so that an early failure still gets an HTTP status of its own.
  explicit EventStream(const Delivery& delivery)
      : delivery_(delivery),
        id_{delivery.key, delivery.lease->response().tag(), delivery.options.chat ? 0U : 1U},
        stage_(opening()) {
    for (; delivery.last_event && id_.number <= delivery.last_event->number; ++id_.number) {
      const std::optional<Chunk> chunk = advance(0);
      if (!chunk)
        throw ApiError(400, "invalid_argument", "Last-Event-ID: the stream has no such event");
      if (delivery_.options.logprobs) data_of(*chunk);  // Later tokens' texts depend on these.
    }
    std::size_t start = 0;
    const auto first = await_text(delivery_, 0, start, steady_time() + delivery_.server.heartbeat);
    require_client(delivery_);
    const auto error = first && first->kind == Kind::end ? failure_of(delivery_, 0) : std::nullopt;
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

  Chunk opening() const { return delivery_.options.chat ? Chunk::role : Chunk::text; }

  /// Finds what the event with the number in `id_` is. Nothing if it has not come by the deadline,
  /// or if the stream has ended.
  std::optional<Chunk> advance(Time deadline) {
    if (ended_) return std::nullopt;
    if (stage_ == Chunk::finish && choice_ + 1 < delivery_.options.choices) {
      ++choice_;
      cursor_ = scored_ = 0;
      logprobs_.reset();
      stage_ = opening();
    }
    if (stage_ == Chunk::finish && delivery_.options.include_usage) return stage_ = Chunk::usage;
    ended_ = stage_ == Chunk::finish || stage_ == Chunk::usage;
    if (ended_) return Chunk::done;

    const auto event = await_text(delivery_, choice_, cursor_, deadline);
    if (!event) return std::nullopt;
    if (event->kind == Kind::end) error_ = failure_of(delivery_, choice_);
    ended_ = error_.has_value();
    if (ended_) return std::nullopt;
    if (stage_ == Chunk::role) return std::exchange(stage_, Chunk::text);
    if (event->kind == Kind::end) return stage_ = Chunk::finish;
    ++cursor_;
    text_ = event->text;
    return Chunk::text;
  }

  /// Those of the tokens that the cursor has passed since the last call.
  Json new_logprobs(const openai::CompletionWriter& writer, bool last) {
    if (!writer.options.logprobs) return {};
    if (!logprobs_) logprobs_.emplace(writer.tokenizer.value(), writer.options.chat);
    for (; scored_ < cursor_; ++scored_) {
      const ReplyEvent event =
          delivery_.lease->response().reply(choice_).event(scored_).value_or(ReplyEvent());
      if (event.kind == Kind::token)
        logprobs_->add({event.token, event.logprob}, event.top_logprobs);
    }
    return logprobs_->take(last);
  }

  std::string data_of(Chunk chunk) {
    if (!writer_) writer_ = writer_for(delivery_);
    StoredResponse& response = delivery_.lease->response();
    switch (chunk) {
      case Chunk::role: return writer_->role_chunk(choice_);
      case Chunk::text: return writer_->text_chunk(choice_, text_, new_logprobs(*writer_, false));
      case Chunk::finish:
        return writer_->finish_chunk(choice_, *response.completion(choice_),
                                     new_logprobs(*writer_, true));
      case Chunk::usage: return writer_->usage_chunk(response.completions());
      default: return "[DONE]";
    }
  }

  Delivery delivery_;
  openai::EventId id_;  // Of the next event.
  Chunk stage_;         // `role` until that has been sent, and then the kind of the last event.
  std::size_t choice_ = 0;
  std::size_t cursor_ = 0;
  std::size_t scored_ = 0;  // The tokens before this index of the log have been sent.
  std::string_view text_;   // Of the last text event. It lies in the reply's log.
  bool ended_ = false;
  std::optional<ApiError> error_;  // That is still to be sent.
  std::optional<openai::CompletionWriter> writer_;
  std::optional<openai::LogprobWriter> logprobs_;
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
