#include "server/server.hpp"

#include <algorithm>
#include <ctime>

#include "base/strings.hpp"
#include "hub/digest.hpp"
#include "request/fields.hpp"
#include "server/authenticator.hpp"
#include "server/delivery.hpp"
#include "server/metrics.hpp"

namespace drywood::server {
namespace {

constexpr std::size_t longest_request_key = 128;
constexpr std::size_t max_body_values = 300'000;
constexpr std::size_t max_stops = 64;
constexpr std::size_t max_choices = 128;

using openai::EventId;

std::optional<EventId> last_event_of(const HttpRequest& request) {
  const auto text = request.header("Last-Event-ID");
  if (!text) return std::nullopt;
  if (auto id = EventId::parse(*text)) return id;
  throw ApiError(400, "invalid_argument",
                 "Last-Event-ID: expected the id of an event, as it was sent");
}

std::string key_of(const HttpRequest& request, const std::optional<EventId>& last_event) {
  const auto given = request.header("Idempotency-Key");
  if (given && !is_header_word(*given, longest_request_key)) {
    throw ApiError(400, "invalid_argument",
                   "Idempotency-Key: expected up to 128 ASCII characters, with no space or '%'");
  }
  if (given && last_event && *given != last_event->key) {
    throw ApiError(400, "invalid_argument", "Last-Event-ID belongs to another Idempotency-Key");
  }
  if (last_event) return last_event->key;
  return given ? *given : random_id();
}

HttpResponse wrong_method(std::string_view allowed) {
  HttpResponse response =
      error_response({405, "method_not_allowed", format_text("this path takes {}", allowed)});
  response.headers.emplace_back("Allow", allowed);
  return response;
}

/// There is always room for a request of the largest size, and for its client to come back.
std::size_t body_bytes_per_key(const ServerOptions& options, const Authenticator& authenticator) {
  return std::max(options.body_memory / std::max<std::size_t>(authenticator.key_count(), 1),
                  2 * options.max_body);
}

/// What a server adds to `read_request`: defaults and limits that a local batch does not need.
openai::CompletionRequest parse_body(std::string_view text, bool chat,
                                     const ServerOptions& server) {
  const auto json =
      guard([&] { return parse_strict_json(text, "request", max_json_depth, max_body_values); });
  if (!json) throw ApiError(400, "invalid_argument", json.error().message);
  const JsonField body = JsonField::of_message(*json, "request");
  openai::CompletionRequest parsed{.request = {.options = server.defaults},
                                   .route = {.request_class = server.default_class},
                                   .response = {.chat = chat}};
  openai::read_request(body, parsed, "n");
  const auto choices = guard([&] { return body["n"] ? body["n"].integer(1, max_choices) : 1; });
  if (!choices) throw ApiError(400, "invalid_argument", choices.error().message, "n");
  parsed.response.choices = *choices;
  GenerateOptions& options = parsed.request.options;
  if (!openai::has_token_limit(body)) {
    // A limit that the client did not choose is no reason to let a reply go round in a cycle.
    if (options.max_tokens && !body["stop_on_repetition"]) options.stop_on_repetition = true;
    // This is OpenAI's default for raw text. An explicit null lifts it.
    if (!options.max_tokens && !chat && !body["max_tokens"].present()) options.max_tokens = 16;
  }
  if (body["stop"] && options.stop.size() > max_stops) {
    throw ApiError(400, "invalid_argument", format_text("request: stop: more than {}", max_stops),
                   "stop");
  }
  for (const Message& message : parsed.request.messages) {
    if (message.role == "system" || message.role == "user" || message.role == "assistant") continue;
    throw ApiError(400, "invalid_argument",
                   "request: messages: expected the role system, developer, user or assistant",
                   "messages");
  }
  if (!server.allow_priority && options.priority != 0)
    options.tenant_priority = std::exchange(options.priority, 0);
  return parsed;
}

/// What each path does. Safe to share between threads. The arguments must outlive it.
class Routes {
 public:
  Routes(const ServerOptions& options, const Router& router, const ModelRegistry& models)
      : options_(options),
        router_(router),
        models_(models),
        authenticator_(options),
        bodies_(body_bytes_per_key(options, authenticator_)),
        store_(router, options,
               [this](const Completion& completion) { metrics_.count_request(completion); }) {}

  /// Answers a client until it leaves.
  void serve_client(Connection& connection) {
    run_session(connection, options_.max_body,
                {.respond = [this](const HttpRequest& request) { return respond(request); },
                 .count = [this](int status) { metrics_.count_response(status); }});
  }
  ResponseStore& store() { return store_; }

 private:
  HttpResponse respond(const HttpRequest& request) {
    const std::string& path = request.path;
    const bool get = request.method == "GET";
    authenticator_.check_host(request);
    if (path == "/health") return get ? health() : wrong_method("GET");

    const std::string tenant = authenticator_.identify(request);
    request.connection.set_tenant(tenant);
    if (const bool chat = path == "/v1/chat/completions"; chat || path == "/v1/completions") {
      return request.method == "POST" ? complete(request, tenant, chat) : wrong_method("POST");
    }
    if (path == "/v1/models" || path == "/v1/models/") {
      return get ? list_models() : wrong_method("GET");
    }
    if (constexpr std::string_view folder = "/v1/models/"; path.starts_with(folder)) {
      return get ? describe_model(path.substr(folder.size())) : wrong_method("GET");
    }
    if (constexpr std::string_view folder = "/v1/requests/"; path.starts_with(folder)) {
      if (request.method != "DELETE") return wrong_method("DELETE");
      if (store_.cancel(tenant, path.substr(folder.size()))) {
        return {.body = Json().add("deleted", true).dump_strict()};
      }
      throw ApiError(404, "request_not_found", "this server holds no request with that key");
    }
    if (path == "/metrics") {
      if (!get) return wrong_method("GET");
      store_.sweep();  // So that every request whose answer was sent is counted.
      return {.body = metrics_.text(unwrap(router_.stats()), store_.stats()),
              .type = "text/plain; version=0.0.4; charset=utf-8"};
    }
    throw ApiError(404, "path_not_found",
                   "no such path. There are /v1/chat/completions, /v1/completions, /v1/models, "
                   "/health and /metrics");
  }

  HttpResponse complete(const HttpRequest& request, const std::string& tenant, bool chat) {
    const std::optional<EventId> last_event = last_event_of(request);
    IdempotencyKey id{tenant, key_of(request, last_event), {}};
    if (last_event) id.resumes = last_event->tag;
    auto charge = std::make_unique<BodyBudget::Charge>(bodies_, tenant);
    openai::CompletionRequest parsed = [&] {
      const std::string body = request.read_body(*charge);
      id.digest = Digest::sha256().add(request.path).add(body).hex();
      // Parsed JSON can take many times the memory of its text, so large bodies take turns.
      const Lock turn = body.size() > BodyBudget::small_body ? Lock(large_parse_) : Lock();
      openai::CompletionRequest read = parse_body(body, chat, options_);
      // Each choice holds its own copy of the request.
      const std::size_t bytes = body.size() * read.response.choices;
      if (read.response.choices > 1) charge->grow_to(bytes);
      if (bytes <= BodyBudget::small_body) charge.reset();
      return read;
    }();
    const openai::ResponseOptions wanted = parsed.response;
    if (last_event && !wanted.stream) {
      throw ApiError(400, "invalid_argument", "Last-Event-ID: only a stream has events", "stream");
    }
    if (wanted.choices > 1 && !models_.small_model.empty() &&
        parsed.route.request_class == RequestClass::automatic) {
      throw ApiError(400, "unsupported",
                     "request: n: all choices must come from one model, so give the class core or "
                     "non-core",
                     "n");
    }
    parsed.route.model = models_.model_id(parsed.route.model);
    if (chat) models_.require_templates(parsed.route);
    if (wanted.logprobs) models_.require_tokenizers(parsed.route, unwrap(router_.stats()));
    if (!request.connection.pin()) throw ApiError(429, "busy", "too many clients wait for answers");

    const auto lease = store_.open(id, std::move(parsed), std::move(charge));
    HttpResponse response =
        deliver({request.connection, options_, models_, lease, wanted, id.value, last_event});
    response.headers.emplace_back("X-Request-Id", id.value);
    return response;
  }

  HttpResponse health() const {
    EndpointInfo load;
    std::size_t available = 0;
    const RouterStats stats = unwrap(router_.stats());
    for (const ModelStatus& model : stats.models) {
      available += model.available ? 1 : 0;
      load.running += model.info.running;
      load.queued += model.info.queued;
      load.heat = std::max(load.heat, model.info.heat);
    }
    const bool draining = store_.stats().draining;
    const char* state = available == stats.models.size() ? "ok" : "degraded";
    if (available == 0) state = "unavailable";
    return {.status = draining || available == 0 ? 503 : 200,
            .body = Json()
                        .add("status", draining ? "draining" : state)
                        .add("running", load.running)
                        .add("queued", load.queued)
                        .add("heat", load.heat)
                        .dump_strict()};
  }

  // A gateway merges and replays requests by what is said here, and the defaults change their text.
  Json describe(ModelStatus model) const {
    const std::string defaults = merge_key({.options = options_.defaults});
    if (defaults != merge_key({}))
      model.info.settings += '-' + Digest::sha256().add(defaults).hex().substr(0, 32);
    if (const auto temperature = options_.defaults.sampling.temperature)
      model.info.greedy = *temperature == 0;
    return openai::write_model(model, started_, options_.heartbeat);
  }

  HttpResponse list_models() const {
    if (store_.stats().draining) throw ApiError::from(shutting_down());
    Json::Array data;
    for (const ModelStatus& model : unwrap(router_.stats()).models) {
      data.push_back(describe(model));
    }
    return {.body = Json().add("object", "list").add("data", data).dump_strict()};
  }

  HttpResponse describe_model(const std::string& name) const {
    const std::string id = models_.model_id(name);
    const std::vector<ModelStatus> models = unwrap(router_.stats()).models;
    const auto found = std::find_if(models.begin(), models.end(),
                                    [&id](const ModelStatus& model) { return model.name == id; });
    return {.body = describe(*found).dump_strict()};
  }

  const ServerOptions& options_;
  const Router& router_;
  const ModelRegistry& models_;
  const Authenticator authenticator_;
  const std::int64_t started_ = std::time(nullptr);
  Metrics metrics_;
  BodyBudget bodies_;
  std::mutex large_parse_;
  ResponseStore store_;
};

}  // namespace

void serve(const Port& port, const ServerOptions& options, const Router& router,
           const ModelRegistry& models,
           const std::function<void(const std::function<void()>& sweep)>& run) {
  Routes routes(options, router, models);
  ResponseStore& store = routes.store();
  const Listener listener(port, options,
                          [&routes](Connection& connection) { routes.serve_client(connection); });
  if (!port.loopback() && options.api_keys.empty()) {
    options.log("Whoever can reach this port can use the server. Consider --api-key-file");
  }
  run([&] { store.sweep(); });

  const auto sweep_until = [&](Time deadline, const auto& done) {
    for (store.sweep(); !done() && steady_time() <= deadline; store.sweep()) {
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
    }
  };
  store.drain();
  options.log(format_text("Finishing {} requests. Another signal ends the server at once",
                          store.stats().unfinished));
  sweep_until(steady_time() + options.drain_timeout,
              [&] { return store.drained() && listener.pinned() == 0; });
  // Clients that are still reading get a moment to learn why their responses end.
  store.cancel_all(shutting_down());
  sweep_until(steady_time() + 2000, [&] { return listener.pinned() == 0; });
}

}  // namespace drywood::server
