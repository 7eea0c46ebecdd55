#include "service.hpp"

#include <algorithm>
#include <ctime>

#include "api_error.hpp"
#include "delivery.hpp"
#include "digest.hpp"
#include "shapes.hpp"

namespace drywood::cli {
namespace {

constexpr std::size_t longest_request_key = 128;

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
      ApiError(405, "method_not_allowed", fmt::format("this path takes {}", allowed)).response();
  response.headers.emplace_back("Allow", allowed);
  return response;
}

}  // namespace

Service::Service(const ServeFlags& flags, const Tenants& tenants, const Fleet& fleet)
    : flags_(flags),
      tenants_(tenants),
      fleet_(fleet),
      started_(std::time(nullptr)),
      ledger_(fleet.router(), flags,
              [this](const Completion& completion) { metrics_.count_request(completion); }) {}

void Service::attend(Connection& connection) {
  converse(connection, flags_.max_body,
           {.respond = [this](const HttpRequest& request) { return respond(request); },
            .count = [this](int status) { metrics_.count_response(status); }});
}

HttpResponse Service::respond(const HttpRequest& request) {
  const std::string& path = request.path;
  const bool get = request.method == "GET";
  if (path == "/health") return get ? health() : wrong_method("GET");

  const std::string tenant = tenants_.identify(request);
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
    if (ledger_.cancel(tenant, path.substr(folder.size()))) {
      return {.body = Record().add("deleted", true).json()};
    }
    throw ApiError(404, "request_not_found", "this server holds no request with that key");
  }
  if (path == "/metrics") {
    if (!get) return wrong_method("GET");
    ledger_.sweep();  // So that every request whose answer was sent is counted.
    return {.body = metrics_.text(fleet_.stats(), ledger_.stats()),
            .type = "text/plain; version=0.0.4; charset=utf-8"};
  }
  throw ApiError(404, "path_not_found",
                 "no such path. There are /v1/chat/completions, /v1/completions, /v1/models, "
                 "/health and /metrics");
}

HttpResponse Service::complete(const HttpRequest& request, const std::string& tenant, bool chat) {
  const std::optional<EventId> last_event = last_event_of(request);
  Claim claim{tenant, key_of(request, last_event), {}};
  if (last_event) claim.resumes = last_event->tag;
  Query query;
  {
    const std::string body = request.read_body();
    claim.digest = Digest::sha256().add(request.path).add(body).hex();
    query = read_query(body, chat, request_class_named(flags_.default_class).value());
  }
  const Form form = query.form;
  if (last_event && !form.stream) {
    throw ApiError(400, "invalid_argument", "Last-Event-ID: only a stream has events", "stream");
  }
  query.route.model = fleet_.model_id(query.route.model);
  if (chat) fleet_.require_templates(query.route);
  if (form.logprobs) fleet_.require_tokenizers(query.route);
  if (!request.connection.pin()) throw ApiError(429, "busy", "too many clients wait for answers");

  HttpResponse response =
      deliver({.connection = request.connection,
               .fleet = fleet_,
               .lease = ledger_.open(claim, std::move(query)),
               .form = form,
               .key = claim.key,
               .last_event = last_event ? std::optional(last_event->number) : std::nullopt,
               .heartbeat = flags_.heartbeat});
  response.headers.emplace_back("X-Request-Id", claim.key);
  return response;
}

HttpResponse Service::health() const {
  EndpointInfo load;
  std::size_t available = 0;
  const RouterStats stats = fleet_.stats();
  for (const ModelStatus& model : stats.models) {
    available += model.available ? 1 : 0;
    load.running += model.info.running;
    load.queued += model.info.queued;
    load.heat = std::max(load.heat, model.info.heat);
  }
  const bool draining = ledger_.stats().draining;
  const char* state = available == stats.models.size() ? "ok" : "degraded";
  if (available == 0) state = "unavailable";
  return {.status = draining || available == 0 ? 503 : 200,
          .body = Record()
                      .add("status", draining ? "draining" : state)
                      .add("running", load.running)
                      .add("queued", load.queued)
                      .add("heat", std::optional(load.heat))
                      .json()};
}

HttpResponse Service::list_models() const {
  if (ledger_.stats().draining) throw ApiError::from(shutting_down());
  std::vector<Record> data;
  for (const ModelStatus& model : fleet_.stats().models) {
    data.push_back(model_record(model, started_, flags_.heartbeat));
  }
  return {.body = Record().add("object", "list").add("data", data).json()};
}

HttpResponse Service::describe_model(const std::string& name) const {
  const std::string id = fleet_.model_id(name);
  const std::vector<ModelStatus> models = fleet_.stats().models;
  const auto found = std::find_if(models.begin(), models.end(),
                                  [&id](const ModelStatus& model) { return model.name == id; });
  return {.body = model_record(*found, started_, flags_.heartbeat).json()};
}

}  // namespace drywood::cli
