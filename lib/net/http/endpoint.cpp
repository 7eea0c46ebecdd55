// A router's endpoint on an upstream server.
#include <atomic>

#include "base/reporter.hpp"
#include "base/strings.hpp"
#include "http/client.hpp"
#include "protocols/completion_reader.hpp"
#include "protocols/events.hpp"
#include "protocols/upstream_request.hpp"

namespace drywood {
namespace http {
namespace {

using openai::Dialect;
using openai::LimitFields;
using openai::RemoteModel;

constexpr Time first_pause = 10;
constexpr Time longest_pause = 500;
constexpr Time pause_check_interval = 50;
constexpr Time cancel_timeout = 500;
constexpr std::size_t most_restarts = 2;

/// With a seed the request can be run again. 31 bits pass through any server.
Request seeded(Request request) {
  SamplingOptions& sampling = request.options.sampling;
  if (!sampling.seed && sampling.temperature != 0.0F) sampling.seed = std::random_device()() >> 1;
  return request;
}

/// The value of Drywood-Tenant. No two tenants have the same.
std::string tenant_header(const std::string& tenant) {
  constexpr std::size_t longest = 256;
  std::string word;
  for (const char c : tenant) {
    if (c > ' ' && c < '~' && c != '%') {
      word += c;
    } else {
      word += format_text("~{:02x}", static_cast<unsigned char>(c));
    }
  }
  if (word.size() > longest) {
    fail(ErrorCode::unsupported,
         "tenant: a server takes {} bytes, and those outside visible ASCII count thrice; found {}",
         longest, word.size());
  }
  return word;
}

bool is_event_stream(const ResponseHead& head) {
  return ascii_lower(head.header("content-type")).starts_with("text/event-stream");
}

/// One request to one server, over as many connections as that takes. Only a drywood server is
/// asked again once it has begun to answer: it knows the request by its idempotency key, so it
/// computes it once, and goes on after the last event that arrived. For one thread, and one run.
class UpstreamRequest {
 public:
  /// Throws if the server cannot be sent this request. The client and `paused` must outlive it.
  UpstreamRequest(Client& client, RemoteModel model, Request request,
                  const std::function<bool()>& paused)
      : client_(client),
        paused_(paused),
        model_(std::move(model)),
        request_(seeded(std::move(request))),
        body_(openai::write_request(request_, model_)) {
    if (!resumable()) return;
    headers_.push_back("Idempotency-Key: " + key_);
    const std::string& tenant = request_.options.tenant;
    if (!tenant.empty()) headers_.push_back("Drywood-Tenant: " + tenant_header(tenant));
  }

  Completion run() noexcept {
    const Status status = guard([&] { try_until_done(); });
    if (!status && may_be_running_ && resumable()) cancel_remotely();
    Completion completion = reader_.end(status);
    // Such a server has one cache for all tenants, so the count would tell of the others' prompts.
    if (model_.dialect == Dialect::openai && !request_.options.tenant.empty())
      completion.cached_tokens = 0;
    return completion;
  }

  /// After `run`: the fields to send instead, if the server objected to those of the limit.
  std::optional<LimitFields> wanted_limit_fields() const noexcept { return wanted_limit_fields_; }

 private:
  bool resumable() const noexcept { return model_.dialect == Dialect::drywood; }

  void try_until_done() {
    Time deadline = never;
    Time pause = 0;
    while (const std::optional<Error> trouble = try_once()) {
      while (left_for_pause_ && paused_())
        cancellable_sleep(pause_check_interval, request_.options.cancel);
      if (std::exchange(left_for_pause_, false)) {
        deadline = never;
        restarts_ = 0;  // After a long pause, the server is right to have dropped the request.
        continue;
      }
      if (deadline == never || made_progress_) {
        deadline = steady_time() + client_.options().resume_timeout.count();
        pause = 0;
      }
      if (!resumable() || steady_time() + pause >= deadline) {
        if (reader_.finished()) return;  // Only the counts of tokens are missing.
        throw Failure(*trouble);
      }
      cancellable_sleep(pause, request_.options.cancel);
      pause = std::clamp(2 * pause, first_pause, longest_pause);
    }
  }

  Exchange describe_exchange() const {
    const HttpOptions& options = client_.options();
    Exchange exchange{
        .method = "POST",
        .url = request_.messages.empty() ? "/completions" : "/chat/completions",
        .headers = headers_,
        .body = body_,
        .silence = std::min(options.silence_timeout.count(),
                            2 * model_.heartbeat.value_or(never) + options.timeout.count())};
    if (last_event_) exchange.headers.push_back("Last-Event-ID: " + last_event_->text());
    return exchange;
  }

  /// Nothing if the answer is complete, and otherwise a failure that another try may get past.
  std::optional<Error> try_once() {
    openai::EventReader events([this](const openai::Event& event) { return read_event(event); },
                               [this] { made_progress_ = true; });
    std::string body;
    Exchange exchange = describe_exchange();
    exchange.receive = [&](const ResponseHead& head, std::string_view bytes) {
      bytes_ += bytes.size();
      if (const std::size_t most = client_.options().max_response_bytes; bytes_ > most) {
        fail(ErrorCode::unavailable, "it sent more than max_response_bytes, which is {}", most);
      }
      if (head.status == 200 && is_event_stream(head)) {
        if (!events.read(bytes)) return false;
        // A drywood server pauses a request whose client has gone, and goes on when it is back.
        left_for_pause_ = resumable() && paused_();
        return !left_for_pause_;
      }
      openai::check_document_size(body.append(bytes).size());
      return true;
    };
    made_progress_ = false;
    may_be_running_ = may_be_running_ || !request_.options.cancel.stop_requested();
    const Outcome outcome = client_.run(std::move(exchange), request_.options.cancel);

    if (!outcome.fault.empty()) {
      Error error{ErrorCode::unavailable, outcome.fault};
      if (!outcome.refused && !outcome.untrusted) return error;
      may_be_running_ = false;
      if (reader_.finished()) return std::nullopt;
      throw Failure(std::move(error));
    }
    if (outcome.head.status != 200) return handle_error_status(outcome.head.status, body);
    if (!is_event_stream(outcome.head)) {  // A server that does not stream.
      read_event({.data = std::move(body)});
      done_ = true;
    }
    if (!done_) return Error{ErrorCode::unavailable, "the stream ended before the reply did"};
    if (reader_.finished()) return std::nullopt;
    fail(ErrorCode::unavailable, "its answer has no finish_reason, so it may not be whole");
  }

  std::optional<Error> handle_error_status(long status, const std::string& body) {
    openai::RemoteError refusal = client_.read_error(status, body);
    const bool from_proxy = status >= 502 && status <= 504 && refusal.code.empty();
    // A server that is short of connections may refuse the reader of a request that it has
    // accepted.
    if (status == 408 || from_proxy || (status == 429 && last_event_)) return refusal.error;
    may_be_running_ = false;
    if (reader_.finished()) return std::nullopt;
    const auto names = [&](std::string_view field) {
      return body.find(field) != std::string::npos;
    };
    if (model_.dialect == Dialect::openai && refusal.error.code == ErrorCode::invalid_argument &&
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
  void start_over() {
    const EndpointInfo& old = model_.info;
    const EndpointInfo now = client_.find_model(model_.id, request_.options.cancel).info;
    const bool same = !old.fingerprint.empty() && old.fingerprint == now.fingerprint &&
                      old.settings == now.settings;
    if (!same && reader_.has_text()) {
      fail(ErrorCode::unavailable,
           "it lost the stream, and is not known to give the same text again");
    }
    reader_.rewind();
    last_event_.reset();
    made_progress_ = true;
  }

  bool read_event(const openai::Event& event) {
    if (resumable() && !event.id.empty() && !is_new(event)) return true;
    done_ = event.data == "[DONE]";
    if (done_) return false;
    const Json chunk = parse_document(event.data);
    if (JsonField::of_message(chunk, "its answer")["error"]) {
      may_be_running_ = false;
      throw Failure(client_.read_error(200, event.data).error);
    }
    // Without an id, it would come again after a cut.
    if (resumable() && event.id.empty())
      fail(ErrorCode::unavailable, "it sent an event with no id");
    reader_.read(chunk);
    return true;
  }

  bool is_new(const openai::Event& event) {
    const auto id = openai::EventId::parse(event.id);
    if (!id || id->key != key_ || !is_visible_ascii(id->tag) ||
        (last_event_ && id->tag != last_event_->tag)) {
      fail(ErrorCode::unavailable, "it sent an event of another request");
    }
    if (last_event_ && id->number <= last_event_->number) return false;
    // Event 0 gives a chat's role, and raw text has none.
    if (id->number > (last_event_ ? last_event_->number : 0) + 1) {
      fail(ErrorCode::unavailable, "it left out the event before number {}", id->number);
    }
    last_event_ = id;
    made_progress_ = true;
    return true;
  }

  // Closing the connection does not stop a server that expects its clients to resume. If this
  // message is lost too, the server stops after its --grace.
  void cancel_remotely() noexcept {
    const auto ignore = [](const ResponseHead& /*head*/, std::string_view /*bytes*/) {
      return false;
    };
    static_cast<void>(guard([&] {
      client_.run(
          {"DELETE", "/requests/" + key_, headers_, {}, cancel_timeout, cancel_timeout, ignore},
          {});
    }));
  }

  Client& client_;
  const std::function<bool()>& paused_;
  const RemoteModel model_;
  const Request request_;
  const std::string body_;
  const std::string key_ = random_id();
  std::vector<std::string> headers_;
  openai::CompletionReader reader_{request_};

  std::optional<openai::EventId> last_event_;
  std::optional<LimitFields> wanted_limit_fields_;
  std::size_t bytes_ = 0;
  std::size_t restarts_ = 0;
  bool done_ = false;           // The stream's last event has come.
  bool made_progress_ = false;  // In this try, a new event or a heartbeat has come.
  bool left_for_pause_ = false;
  bool may_be_running_ = false;  // The server may be computing the request.
};

/// As `guard`, for work that talks to the server.
template <class Body, class T = std::invoke_result_t<Body>>
Result<T> guard_remote(const Client& client, const Body& body) {
  Result<T> result = guard(body);
  if (!result) return client.attribute(result.error());
  return result;
}

class HttpEndpoint final : public Endpoint {
 public:
  HttpEndpoint(std::string_view url, std::string_view model, const HttpOptions& options)
      : client_(url, options), model_(model) {}

  std::string name() const { return model_ + '@' + client_.base(); }

  Completion generate(const Request& request) override {
    return generate_pausable(request, [] { return false; });
  }

  Completion generate_pausable(const Request& request,
                               const std::function<bool()>& paused) override {
    Result<Completion> result = guard([&] { return ask(request, paused); });
    Completion completion = result ? *std::move(result) : Completion{result.error()};
    if (completion.status) return completion;
    completion.status = client_.attribute(completion.status.error());
    if (completion.status.error().code == ErrorCode::cancelled) {
      completion.finish = Finish::cancelled;
    }
    return completion;
  }

  Result<EndpointInfo> probe(const std::stop_token& cancel) override {
    return guard_remote(client_, [&] { return refresh(cancel).info; });
  }

 private:
  Completion ask(const Request& request, const std::function<bool()>& paused) {
    RemoteModel remote = last_known(request.options.cancel);
    remote.limit_fields = limit_fields_;
    UpstreamRequest call(client_, remote, request, paused);
    Completion completion = call.run();
    const auto wanted = call.wanted_limit_fields();
    if (!wanted || *wanted == remote.limit_fields) return completion;
    remote.limit_fields = *wanted;
    completion = UpstreamRequest(client_, remote, request, paused).run();
    if (completion.status) limit_fields_ = *wanted;
    return completion;
  }

  RemoteModel refresh(const std::stop_token& cancel) {
    RemoteModel remote = client_.find_model(model_, cancel);
    const std::lock_guard lock(mutex_);
    remote_ = remote;
    return remote;
  }

  RemoteModel last_known(const std::stop_token& cancel) {
    if (const std::lock_guard lock(mutex_); remote_) return *remote_;
    return refresh(cancel);
  }

  Client client_;
  const std::string model_;
  std::atomic<LimitFields> limit_fields_ = LimitFields::both;
  std::mutex mutex_;
  std::optional<RemoteModel> remote_;  // At the last health check that passed.
};

}  // namespace
}  // namespace http

Result<EndpointOptions> make_http_endpoint(std::string_view url, std::string_view model,
                                           const HttpOptions& options) {
  return guard([&] {
    if (model.empty()) {
      fail(ErrorCode::invalid_argument, "model: expected a name; list_http_models gives them");
    }
    const auto endpoint = std::make_shared<http::HttpEndpoint>(url, model, options);
    return EndpointOptions{
        .model = std::string(model), .name = endpoint->name(), .remote = endpoint};
  });
}

Result<std::vector<std::string>> list_http_models(std::string_view url, const HttpOptions& options,
                                                  const std::stop_token& cancel) {
  return guard([&] {
    http::Client client(url, options);
    auto models = unwrap(http::guard_remote(client, [&] { return client.list_models(cancel); }));
    std::vector<std::string> names;
    names.reserve(models.size());
    for (openai::RemoteModel& remote : models) {
      if (remote.generates) names.push_back(std::move(remote.id));
    }
    return names;
  });
}

}  // namespace drywood
