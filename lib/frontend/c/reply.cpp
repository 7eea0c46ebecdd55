// A reply's events, as a cursor over its log.
#include "c/handles.hpp"
#include "protocols/logprobs.hpp"
#include "protocols/records.hpp"

using namespace drywood;
using namespace drywood::c_api;

namespace {

class Deadline {
 public:
  explicit Deadline(std::int32_t timeout_ms)
      : at_(timeout_ms < 0 ? never : steady_time() + timeout_ms) {}

  std::optional<Milliseconds> left() const {
    if (at_ == never) return std::nullopt;
    return Milliseconds(std::max(0.0, at_ - steady_time()));
  }

 private:
  Time at_;
};

/// For a reply that has ended. Throws its failure.
const Completion& outcome_of(drywood_reply& handle) {
  const Completion& done = handle.reply.wait();
  if (done.finish != Finish::cancelled) {
    unwrap(done.status);
  } else if (!handle.cancelled) {
    fail(ErrorCode::cancelled, "the engine was freed before this reply had ended");
  }
  return done;
}

/// Returns the event's kind in C.
int write_event(const ReplyEvent& event, std::string& text) {
  using Kind = ReplyEvent::Kind;
  const auto plain = [&](int kind) { return text = event.text, kind; };
  const auto json = [&](int kind, const Json& record) { return text = record.dump_strict(), kind; };
  switch (event.kind) {
    case Kind::text: return plain(DRYWOOD_EVENT_TEXT);
    case Kind::reasoning: return plain(DRYWOOD_EVENT_REASONING);
    case Kind::tool_arguments: return plain(DRYWOOD_EVENT_TOOL_ARGUMENTS);
    case Kind::tool_call:
      return json(DRYWOOD_EVENT_TOOL_CALL,
                  Json().add("name", event.tool_name).add("id", event.call_id));
    case Kind::tool_call_end:
      return json(DRYWOOD_EVENT_TOOL_CALL_END,
                  call_record({std::string(event.call_id), std::string(event.tool_name),
                               std::string(event.text)}));
    case Kind::token: {
      const std::vector<TokenLogprob> top(event.top_logprobs.begin(), event.top_logprobs.end());
      return json(DRYWOOD_EVENT_TOKEN, Json()
                                           .add("token", event.token)
                                           .add("logprob", event.logprob)
                                           .add("top_logprobs", openai::write_logprobs(top)));
    }
    case Kind::end: break;
  }
  return plain(DRYWOOD_EVENT_END);
}

// The cursor moves only once nothing can fail, so no event is lost for want of memory.
int take_event(drywood_reply& handle, const Deadline& deadline) {
  for (;; ++handle.cursor) {
    const std::optional<ReplyEvent> event = handle.reply.event(handle.cursor, deadline.left());
    if (!event) return DRYWOOD_EVENT_NONE;
    if (event->kind == ReplyEvent::Kind::token && !handle.wants_tokens) continue;
    if (event->kind == ReplyEvent::Kind::end) outcome_of(handle);
    const int kind = write_event(*event, handle.text);
    ++handle.cursor;
    return kind;
  }
}

}  // namespace

drywood_error* drywood_reply_next(drywood_reply* reply, int32_t timeout_ms, int* kind,
                                  const char** text, size_t* size) {
  return call(
      [&] {
        int& taken = required(kind, "kind");
        taken = take_event(required(reply, "reply"), Deadline(timeout_ms));
        const bool any = taken != DRYWOOD_EVENT_NONE;
        if (text != nullptr) *text = any ? reply->text.c_str() : "";
        if (size != nullptr) *size = any ? reply->text.size() : 0;
      },
      kind, text, size);
}

drywood_error* drywood_reply_wait(drywood_reply* reply, int32_t timeout_ms,
                                  drywood_buffer** result) {
  return create(result, [&]() -> std::unique_ptr<drywood_buffer> {
    if (!required(reply, "reply").reply.event(SIZE_MAX, Deadline(timeout_ms).left())) return {};
    return json_buffer(completion_record(outcome_of(*reply)));
  });
}

drywood_error* drywood_reply_cancel(drywood_reply* reply) {
  return call([&] {
    if (required(reply, "reply").reply.done()) return;
    reply->cancelled = true;
    reply->reply.cancel();
  });
}

drywood_error* drywood_reply_set_paused(drywood_reply* reply, int paused) {
  return call([&] {
    Reply& running = required(reply, "reply").reply;
    paused != 0 ? running.pause() : running.resume();
  });
}

void drywood_reply_free(drywood_reply* reply) { delete reply; }
