#include "http/call.hpp"

#include <algorithm>
#include <charconv>
#include <condition_variable>
#include <random>

#include "base/error.hpp"
#include "http/body.hpp"
#include "http/responses.hpp"

namespace drywood::http {
namespace {

using namespace std::chrono_literals;

constexpr Clock::duration first_pause = 10ms;
constexpr Clock::duration longest_pause = 500ms;
constexpr Clock::duration withdrawal_time = 500ms;
constexpr std::size_t most_restarts = 2;

std::string random_key() {
  std::random_device device;
  return format_text("{:08x}{:08x}{:08x}{:08x}", device(), device(), device(), device());
}

/// With a seed the request can be run again. 31 bits pass through any server.
Request seeded(Request request) {
  SamplingOptions& sampling = request.options.sampling;
  if (!sampling.seed && sampling.temperature != 0.0F) sampling.seed = std::random_device()() >> 1;
  return request;
}

void sleep_unless(const std::stop_token& cancel, Clock::duration time) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_for(lock, cancel, time, [] { return false; });
}

}  // namespace

Call::Call(Client& client, Offer offer, Request request)
    : client_(client),
      offer_(std::move(offer)),
      request_(seeded(std::move(request))),
      body_(request_body(request_, offer_)),
      key_(random_key()) {
  if (!resumable()) return;
  headers_.push_back("Idempotency-Key: " + key_);
  const std::string& tenant = request_.options.tenant;
  if (!tenant.empty()) headers_.push_back("Drywood-Tenant: " + tenant_word(tenant));
}

Completion Call::run() noexcept {
  const Status status = guard([&] { persist(); });
  if (!status && working_ && resumable()) withdraw();
  Completion completion = answer_.end(status);
  // Such a server has one cache for all tenants, so the count would tell of the others' prompts.
  if (offer_.dialect == Dialect::openai && !request_.options.tenant.empty()) {
    completion.cached_tokens = 0;
  }
  return completion;
}

void Call::persist() {
  const Clock::duration patience = ticks(client_.settings().options.resume_timeout);
  Clock::time_point deadline;
  Clock::duration pause{};
  while (const std::optional<Error> trouble = try_once()) {
    if (tries_ == 1 || advanced_) {
      deadline = Clock::now() + patience;
      pause = {};
    }
    if (!resumable() || Clock::now() + pause >= deadline) {
      if (answer_.finished()) return;  // Only the counts of tokens are missing.
      throw Failure(*trouble);
    }
    sleep_unless(request_.options.cancel, pause);
    pause = std::clamp(2 * pause, first_pause, longest_pause);
  }
}

Exchange Call::describe_exchange() const {
  const HttpOptions& options = client_.settings().options;
  Exchange exchange{.method = "POST",
                    .path = request_.messages.empty() ? "/completions" : "/chat/completions",
                    .headers = headers_,
                    .body = body_,
                    .silence = ticks(options.silence_timeout)};
  if (last_event_) {
    exchange.headers.push_back(format_text("Last-Event-ID: {}{}", stream_, *last_event_));
  }
  if (offer_.heartbeat) {
    exchange.silence = std::min(exchange.silence, 2 * *offer_.heartbeat + ticks(options.timeout));
  }
  return exchange;
}

std::optional<Error> Call::try_once() {
  EventReader events([this](const Event& event) { return take(event); },
                     [this] { advanced_ = true; });
  std::string body;
  Exchange exchange = describe_exchange();
  exchange.receive = [&](const Head& head, std::string_view bytes) {
    bytes_ += bytes.size();
    if (const std::size_t most = client_.settings().options.max_response_bytes; bytes_ > most) {
      fail(ErrorCode::unavailable, "it sent more than max_response_bytes, which is {}", most);
    }
    if (head.status == 200 && head.events) return events.read(bytes);
    check_document_size(body.append(bytes).size());
    return true;
  };
  ++tries_;
  advanced_ = false;
  working_ = working_ || !request_.options.cancel.stop_requested();
  const Ending ending = client_.run(exchange, request_.options.cancel);

  if (!ending.fault.empty()) {
    Error error{ErrorCode::unavailable, ending.fault};
    if (!ending.lasting) return error;
    working_ = false;
    if (answer_.finished()) return std::nullopt;
    throw Failure(std::move(error));
  }
  if (ending.head.status != 200) return judge_refusal(ending.head.status, body);
  if (!ending.head.events) {  // A server that does not stream.
    take({.data = std::move(body)});
    done_ = true;
  }
  if (!done_) return Error{ErrorCode::unavailable, "the stream ended before the reply did"};
  if (answer_.finished()) return std::nullopt;
  fail(ErrorCode::unavailable, "its answer has no finish_reason, so it may not be whole");
}

std::optional<Error> Call::judge_refusal(long status, const std::string& body) {
  Refusal refusal(status, body, client_.settings());
  const bool from_proxy = status >= 502 && status <= 504 && refusal.code.empty();
  // Short of connections, the server may turn away the reader of a request that it has taken.
  if (status == 408 || from_proxy || (status == 429 && last_event_)) return refusal.error;
  working_ = false;
  if (answer_.finished()) return std::nullopt;
  const auto names = [&](std::string_view field) { return body.find(field) != std::string::npos; };
  if (offer_.dialect == Dialect::openai && refusal.error.code == ErrorCode::invalid_argument &&
      request_.options.max_tokens && names("max_completion_tokens")) {
    // A server that names both knows the newer field. One that names only that does not.
    wanted_limit_fields_ =
        names("max_tokens") ? LimitFields::max_completion_tokens : LimitFields::max_tokens;
  }
  if (refusal.code != "stream_not_found" || !last_event_ || ++restarts_ > most_restarts) {
    throw Failure(std::move(refusal.error));
  }
  start_over();
  return refusal.error;
}

// The server was restarted, or a proxy now leads to another.
void Call::start_over() {
  const EndpointInfo& old = offer_.info;
  const EndpointInfo now = fetch_offer(client_, offer_.model, request_.options.cancel).info;
  const bool same = !old.fingerprint.empty() && old.fingerprint == now.fingerprint &&
                    old.settings == now.settings;
  if (!same && answer_.has_text()) {
    fail(ErrorCode::unavailable,
         "it lost the stream, and is not known to give the same text again");
  }
  answer_.rewind();
  last_event_.reset();
  advanced_ = true;
}

bool Call::take(const Event& event) {
  if (resumable() && !event.id.empty() && !is_new(event)) return true;
  done_ = event.data == "[DONE]";
  if (done_) return false;
  const Json chunk = parse_document(event.data);
  if (JsonField(chunk, "its answer")["error"]) {
    working_ = false;
    throw Failure(Refusal(200, event.data, client_.settings()).error);
  }
  // Without an id, it would come again after a cut.
  if (resumable() && event.id.empty()) fail(ErrorCode::unavailable, "it sent an event with no id");
  answer_.read(chunk);
  return true;
}

// An id is KEY:TAG:NUMBER. The server gives each answer that it computes a tag of its own.
bool Call::is_new(const Event& event) {
  const std::string stream = event.id.substr(0, event.id.rfind(':') + 1);
  std::uint64_t number = 0;
  const char* end = event.id.data() + event.id.size();
  const auto parsed = std::from_chars(event.id.data() + stream.size(), end, number);
  const bool ours = last_event_ ? stream == stream_ : stream.starts_with(key_ + ':');
  if (!ours || parsed.ec != std::errc() || parsed.ptr != end || !is_visible_ascii(stream)) {
    fail(ErrorCode::unavailable, "it sent an event of another request");
  }
  if (last_event_ && number <= *last_event_) return false;
  // Event 0 gives a chat's role, and raw text has none.
  if (number > last_event_.value_or(0) + 1) {
    fail(ErrorCode::unavailable, "it left out the event before number {}", number);
  }
  stream_ = stream;
  last_event_ = number;
  advanced_ = true;
  return true;
}

// A closed connection means nothing to a server that expects its clients back. If this is lost too,
// the server stops after its grace.
void Call::withdraw() noexcept {
  static_cast<void>(guard([&] {
    client_.run({.method = "DELETE",
                 .path = "/requests/" + key_,
                 .headers = headers_,
                 .silence = withdrawal_time,
                 .limit = withdrawal_time,
                 .receive = [](const Head& /*head*/, std::string_view /*bytes*/) { return false; }},
                {});
  }));
}

}  // namespace drywood::http
