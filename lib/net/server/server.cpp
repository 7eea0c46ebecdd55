#include "server/server.hpp"

#include <algorithm>
#include <ctime>
#include <set>

#include "base/strings.hpp"
#include "hub/digest.hpp"
#include "request/fields.hpp"
#include "server/authenticator.hpp"
#include "server/cors.hpp"
#include "server/delivery.hpp"
#include "server/embedding_routes.hpp"
#include "server/metrics.hpp"
#include "server/page.hpp"
#include "server/request_body.hpp"
#include "server/token_routes.hpp"

namespace drywood::server {
namespace {

constexpr std::size_t longest_request_key = 128;
constexpr std::size_t max_logged_fields = 256;

using openai::Api;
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

/// Without "/v1" and stray slashes, which come of joining a base URL and a path. A model's name or
/// a request's key may have slashes of its own, and is left as it is.
std::string route_of(std::string_view path) {
  std::string route;
  while (!path.empty()) {
    const std::string_view part = path.substr(0, path.find('/'));
    path.remove_prefix(std::min(part.size() + 1, path.size()));
    if (part.empty() || (part == "v1" && route.empty())) continue;
    route.append(route.empty() ? "" : "/").append(part);
    const bool named = route == "models" || route == "requests";
    if (named && path.find_first_not_of('/') != path.npos) return route.append("/").append(path);
  }
  return route;
}

std::optional<Api> api_of(std::string_view route) {
  if (route == "chat/completions") return Api::chat;
  if (route == "completions") return Api::text;
  if (route == "responses") return Api::responses;
  return route == "messages" ? std::optional(Api::messages) : std::nullopt;
}

/// What each path does. Safe to share between threads. The arguments must outlive it.
class Routes {
 public:
  Routes(const ServerOptions& options, const std::optional<Router>& router,
         const ModelRegistry& models)
      : options_(options),
        router_(router),
        models_(models),
        authenticator_(options),
        bodies_(body_bytes_per_key(options, authenticator_)),
        embeddings_(options, models, metrics_, authenticator_.key_count()),
        store_(router, options,
               [this](const Completion& completion) { metrics_.count_request(completion); }) {}

  /// Answers a client until it leaves.
  void serve_client(Connection& connection) {
    run_session(connection, options_.max_body,
                {.respond = [this](const HttpRequest& request) { return respond(request); },
                 .count = [this](int status) { metrics_.count_response(status); },
                 .log = options_.log});
  }
  ResponseStore& store() { return store_; }

 private:
  HttpResponse respond(const HttpRequest& request) {
    const std::string route = route_of(request.path);
    const auto failed = [&](const ApiError& error) {
      HttpResponse response = error_response(error);
      if (route.starts_with("messages")) response.body = error.anthropic_json();
      return response;
    };
    HttpResponse response;
    try {
      response = dispatch(request, route);
    } catch (const ApiError& error) {
      response = failed(error);
    } catch (const std::exception& error) {
      response = failed({500, "internal", error.what()});
    }
    add_cors_headers(options_, request, response);
    return response;
  }

  HttpResponse dispatch(const HttpRequest& request, const std::string& route) {
    const bool get = request.method == "GET";
    authenticator_.check_host(request);
    if (request.method == "OPTIONS" && request.header("Origin"))
      return answer_preflight(options_, request);
    if (route == "health") return get ? health() : wrong_method("GET");
    if (auto file = get ? page_file(request.path) : std::nullopt) return std::move(*file);

    const std::string tenant = authenticator_.identify(request);
    request.connection.set_tenant(tenant);
    if (const std::optional<Api> api = api_of(route)) {
      return request.method == "POST" ? complete(request, tenant, route, *api)
                                      : wrong_method("POST");
    }
    if (EmbeddingRoutes::serves(route)) {
      return request.method == "POST" ? embed(request, tenant, route) : wrong_method("POST");
    }
    if (is_token_route(route)) {
      if (request.method != "POST" && !(get && route == "tokenizer_info"))
        return wrong_method("POST");
      BodyBudget::Charge charge(bodies_, tenant);
      const std::string body = get ? "{}" : request.read_body(charge);
      const Lock turn = turn_to_parse(body);
      return answer_token_route(route, parse_body(body), models_, options_);
    }
    if (route == "models") return get ? list_models() : wrong_method("GET");
    if (constexpr std::string_view folder = "models/"; route.starts_with(folder)) {
      return get ? describe_model(route.substr(folder.size())) : wrong_method("GET");
    }
    if (constexpr std::string_view folder = "requests/"; route.starts_with(folder)) {
      if (request.method != "DELETE") return wrong_method("DELETE");
      if (store_.cancel(tenant, route.substr(folder.size()))) {
        return {.body = Json().add("deleted", true).dump_strict()};
      }
      throw ApiError(404, "request_not_found", "this server holds no request with that key");
    }
    if (route == "metrics") {
      if (!get) return wrong_method("GET");
      store_.sweep();  // So that every request whose answer was sent is counted.
      return {.body = metrics_.text(router_stats(), store_.stats()),
              .type = "text/plain; version=0.0.4; charset=utf-8"};
    }
    throw ApiError(404, "path_not_found",
                   "no such path. There are /v1/chat/completions, /v1/completions, /v1/responses, "
                   "/v1/messages, /v1/embeddings, /v1/rerank, /v1/models, /tokenize, /detokenize, "
                   "/health and /metrics");
  }

  RouterStats router_stats() const { return router_ ? unwrap(router_->stats()) : RouterStats(); }

  HttpResponse embed(const HttpRequest& request, const std::string& tenant,
                     const std::string& route) {
    const auto charge = std::make_shared<BodyBudget::Charge>(bodies_, tenant);
    const std::string body = request.read_body(*charge);
    if (store_.stats().draining) throw ApiError::from(shutting_down());
    const auto parse = [&] {
      const Lock turn = turn_to_parse(body);
      return parse_body(body);
    };
    HttpResponse response = embeddings_.answer(route, parse, request.connection, *charge);
    constexpr std::size_t part = std::size_t{1} << 18;
    if (response.body.size() <= part) return response;
    // A large answer goes in parts, and stays charged until its client has read them.
    return {
        .next_part = [charge, text = std::move(response.body), sent = std::size_t{0}]() mutable {
          std::string next = text.substr(sent, part);
          sent += next.size();
          return next;
        }};
  }

  /// Parsed JSON can take many times the memory of its text, so large bodies take turns.
  Lock turn_to_parse(const std::string& body) {
    return body.size() > BodyBudget::small_body ? Lock(large_parse_) : Lock();
  }

  void log_new_fields(const std::vector<std::string>& ignored) {
    for (const std::string& name : ignored) {
      Lock lock(logged_mutex_);
      if (logged_fields_.size() == max_logged_fields || !logged_fields_.insert(name).second)
        continue;
      lock.unlock();
      options_.log(
          format_text("Requests have the unknown field {}, which is ignored", quote(name)));
    }
  }

  HttpResponse complete(const HttpRequest& request, const std::string& tenant,
                        const std::string& route, Api api) {
    const std::optional<EventId> last_event = last_event_of(request);
    IdempotencyKey id{tenant, key_of(request, last_event), {}};
    if (last_event) id.resumes = last_event->tag;
    auto charge = std::make_unique<BodyBudget::Charge>(bodies_, tenant);
    openai::CompletionRequest parsed = [&] {
      const std::string body = request.read_body(*charge);
      id.digest = Digest::sha256().add(route).add(body).hex();
      const Lock turn = turn_to_parse(body);
      openai::CompletionRequest read = read_completion_request(parse_body(body), api, options_);
      // Each choice holds its own prompt, and its own copy of the rest.
      const std::size_t bytes = std::max(
          body.size() * read.response.n,
          read.response.prompts.size() > 1
              ? merge_key({.options = read.request.options}).size() * read.response.choices()
              : 0);
      if (read.response.choices() > 1) charge->grow_to(bytes);
      if (bytes <= BodyBudget::small_body) charge.reset();
      return read;
    }();
    if (const auto found = models_.adapters.find(parsed.route.model);
        found != models_.adapters.end()) {
      parsed.response.adapter = found->first;
      parsed.request.options.adapter = found->second.adapter;
      parsed.route.request_class = RequestClass::core;
    }
    openai::ResponseOptions wanted = parsed.response;
    log_new_fields(wanted.ignored);
    if (last_event && !wanted.stream) {
      throw ApiError(400, "invalid_argument", "Last-Event-ID: only a stream has events", "stream");
    }
    if (wanted.choices() > 1 && !models_.small_model.empty() &&
        parsed.route.request_class == RequestClass::automatic) {
      throw ApiError(400, "unsupported",
                     "request: n: all choices must come from one model, so give the class core or "
                     "non-core",
                     "n");
    }
    parsed.route.model = models_.model_id(parsed.route.model);
    if (api != Api::text) models_.require_templates(parsed.route);
    const bool echoes_tokens =
        wanted.echo &&
        std::ranges::any_of(wanted.prompts, [](const auto& prompt) { return prompt.text.empty(); });
    Tokenizers tokenizers;
    if (wanted.logprobs || echoes_tokens) {
      tokenizers = models_.require_tokenizers(parsed.route, router_stats(),
                                              wanted.logprobs ? "logprobs" : "echo");
    }
    if (!request.connection.pin()) throw ApiError(429, "busy", "too many clients wait for answers");

    const auto lease = store_.open(id, std::move(parsed), std::move(charge));
    HttpResponse response = deliver({request.connection, options_, std::move(tokenizers), lease,
                                     std::move(wanted), id.value, last_event});
    response.headers.emplace_back("X-Request-Id", id.value);
    return response;
  }

  HttpResponse health() const {
    EndpointInfo load;
    std::size_t available = 0;
    const RouterStats stats = router_stats();
    for (const ModelStatus& model : stats.models) {
      available += model.available ? 1 : 0;
      load.running += model.info.running;
      load.queued += model.info.queued;
      load.heat = std::max(load.heat, model.info.heat);
    }
    const bool draining = store_.stats().draining;
    const char* state = available == stats.models.size() ? "ok" : "degraded";
    const bool down = available == 0 && router_;
    if (down) state = "unavailable";
    return {.status = draining || down ? 503 : 200,
            .body = Json()
                        .add("status", draining ? "draining" : state)
                        .add("running", load.running)
                        .add("queued", load.queued)
                        .add("heat", load.heat)
                        .dump_strict()};
  }

  // A gateway merges and replays requests by what is said here, and the defaults change their text.
  // `name` is the model's own, or that of one of its adapters.
  Json describe(ModelStatus model, const std::string& name) const {
    if (const auto found = models_.adapters.find(name); found != models_.adapters.end()) {
      model.name = name;
      model.info.settings.append("-").append(found->second.adapter.fingerprint());
    }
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
    for (const ModelStatus& model : router_stats().models) {
      data.push_back(describe(model, model.name));
      for (const auto& [name, served] : models_.adapters) {
        if (served.base == model.name) data.push_back(describe(model, name));
      }
    }
    for (const ServedEmbedder& served : models_.embedders)
      data.push_back(describe_embedder(served, started_));
    return {.body = Json().add("object", "list").add("data", data).dump_strict()};
  }

  HttpResponse describe_model(const std::string& name) const {
    if (const ServedEmbedder* served = models_.find_embedder(name)) {
      return {.body = describe_embedder(*served, started_).dump_strict()};
    }
    const std::string id = models_.model_id(name);
    const std::vector<ModelStatus> models = router_stats().models;
    const auto found = std::find_if(models.begin(), models.end(),
                                    [&id](const ModelStatus& model) { return model.name == id; });
    return {.body = describe(*found, name).dump_strict()};
  }

  const ServerOptions& options_;
  const std::optional<Router>& router_;
  const ModelRegistry& models_;
  const Authenticator authenticator_;
  const std::int64_t started_ = std::time(nullptr);
  Metrics metrics_;
  BodyBudget bodies_;
  std::mutex large_parse_;
  std::mutex logged_mutex_;
  std::set<std::string> logged_fields_;
  EmbeddingRoutes embeddings_;
  ResponseStore store_;
};

}  // namespace

void serve(const Port& port, const ServerOptions& options, const std::optional<Router>& router,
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
