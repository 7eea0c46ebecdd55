#include "delivery.hpp"

#include <algorithm>
#include <charconv>

#include "api_error.hpp"
#include "shapes.hpp"

namespace drywood::cli {
namespace {

constexpr std::size_t part_bytes = 16384;

/// As `Answer::await`, but gives nothing once the client has left.
std::optional<Answer::Extent> await_while_connected(const Delivery& delivery, std::size_t pieces,
                                                    Clock::time_point deadline) {
  for (;;) {
    const auto slice =
        std::min<Clock::duration>(deadline - Clock::now(), std::chrono::milliseconds(200));
    const Answer::Extent extent = delivery.lease->answer().await(pieces, slice);
    if (delivery.connection.peer_left()) return std::nullopt;
    if (extent.completion || extent.pieces >= pieces || Clock::now() >= deadline) return extent;
  }
}

ApiError client_left() { return {499, "cancelled", "the client closed the connection"}; }

/// Once there is text, or the request has ended.
Wording wording_for(const Delivery& delivery) {
  const Answer& answer = delivery.lease->answer();
  const std::string model = answer.model();
  return {delivery.form, answer.id(), answer.created(), model, delivery.fleet.tokenizer(model)};
}

HttpResponse deliver_whole(const Delivery& delivery) {
  const auto extent = await_while_connected(delivery, SIZE_MAX, Clock::time_point::max());
  if (!extent) throw client_left();
  delivery.lease->mark_seen();
  delivery.lease->mark_delivered();
  if (!extent->completion->status) throw ApiError::from(extent->completion->status.error());
  return {.body = wording_for(delivery).whole(*extent->completion)};
}

class EventStream {
 public:
  explicit EventStream(const Delivery& delivery)
      : delivery_(delivery), next_(delivery.form.chat ? 0 : 1) {
    if (!delivery.last_event) return;
    if (*delivery.last_event >= event_count(delivery.lease->answer().extent())) {
      throw ApiError(400, "invalid_argument", "Last-Event-ID: the stream has no such event");
    }
    next_ = *delivery.last_event + 1;
  }

  /// Holds back the headers for a while, so that an early failure gets its own status.
  void await_beginning() {
    const auto extent = await_while_connected(delivery_, 1, Clock::now() + delivery_.heartbeat);
    if (!extent) throw client_left();
    if (extent->pieces > 0 || !extent->completion || extent->completion->status) return;
    throw ApiError::from(extent->completion->status.error());
  }

  std::string next_part() {
    if (ended_) {
      delivery_.lease->mark_delivered();
      return {};
    }
    const auto extent = await_while_connected(delivery_, std::max<std::size_t>(next_, 1),
                                              Clock::now() + delivery_.heartbeat);
    if (!extent) {
      delivery_.connection.cut();  // A proper end could pass for a whole answer.
      return {};
    }
    std::string part;
    const std::size_t count = event_count(*extent);
    for (; next_ < count && part.size() < part_bytes; ++next_) {
      part += fmt::format("id: {}:{}:{}\ndata: {}\n\n", delivery_.key,
                          delivery_.lease->answer().tag(), next_, event_data(*extent));
      delivery_.lease->mark_seen();
    }
    ended_ = extent->completion != nullptr && next_ >= count;
    if (ended_ && !extent->completion->status) {
      part += "data: " + ApiError::from(extent->completion->status.error()).json() + "\n\n";
    }
    // No blank line follows: after an id, the openai client would take it for an empty event.
    return part.empty() && !ended_ ? ": waiting\n" : part;
  }

 private:
  std::size_t event_count(const Answer::Extent& extent) const {
    if (extent.completion && extent.completion->status) {
      return extent.pieces + (delivery_.form.usage_event ? 4 : 3);
    }
    return extent.pieces == 0 ? 0 : extent.pieces + 1;
  }

  std::string event_data(const Answer::Extent& extent) {
    if (!wording_) wording_ = wording_for(delivery_);
    if (next_ == 0) return wording_->role_chunk();
    if (next_ <= extent.pieces) {
      return wording_->text_chunk(delivery_.lease->answer().piece(next_ - 1));
    }
    if (next_ == extent.pieces + 1) return wording_->finish_chunk(*extent.completion);
    return next_ + 1 < event_count(extent) ? wording_->usage_chunk(*extent.completion) : "[DONE]";
  }

  Delivery delivery_;
  std::size_t next_;
  std::optional<Wording> wording_;
  bool ended_ = false;
};

}  // namespace

std::optional<EventId> EventId::parse(const std::string& text) {
  const std::size_t colon = text.rfind(':');
  const std::size_t earlier = text.substr(0, colon).rfind(':');
  if (earlier == std::string::npos) return std::nullopt;
  EventId id{text.substr(0, earlier), text.substr(earlier + 1, colon - earlier - 1)};
  const char* end = text.data() + text.size();
  const auto result = std::from_chars(text.data() + colon + 1, end, id.number);
  if (result.ec != std::errc() || result.ptr != end) return std::nullopt;
  return id;
}

HttpResponse deliver(const Delivery& delivery) {
  if (!delivery.form.stream) return deliver_whole(delivery);
  auto stream = std::make_shared<EventStream>(delivery);
  stream->await_beginning();
  return {.type = "text/event-stream",
          .headers = {{"Cache-Control", "no-store"}, {"X-Accel-Buffering", "no"}},
          .next_part = [stream] { return stream->next_part(); }};
}

}  // namespace drywood::cli
