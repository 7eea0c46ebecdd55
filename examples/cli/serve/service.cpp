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

/// There is always room for a request of the largest size, and for its client to come back.
std::size_t body_bytes_per_key(const ServeFlags& flags, const Tenants& tenants) {
  return std::max(flags.body_memory / std::max<std::size_t>(tenants.key_count(), 1),
                  2 * flags.max_body);
}

/// Stands for the defaults that the flags set. Empty if they set none.
std::string digest_of_defaults(const GenerateOptions& defaults) {
  std::string text;
  const auto add = [&text](std::string_view name, const auto& value) {
    if (value) text += fmt::format("{}={} ", name, *value);
  };
  const SamplingOptions& sampling = defaults.sampling;
  add("max_tokens", defaults.max_tokens);
  add("temperature", sampling.temperature);
  add("top_k", sampling.top_k);
  add("top_p", sampling.top_p);
  add("min_p", sampling.min_p);
  add("repetition_penalty", sampling.repetition_penalty);
  add("seed", sampling.seed);
  for (const std::string& stop : defaults.stop) text += fmt::format("{}:{}", stop.size(), stop);
  return text.empty() ? text : Digest::sha256().add(text).hex().substr(0, 32);
}

}  // namespace

Service::Service(const Options& options, const Tenants& tenants, const Fleet& fleet)
    : flags_(options.serve),
      defaults_(options.generate),
      tenants_(tenants),
      fleet_(fleet),
      started_(std::time(nullptr)),
      bodies_(body_bytes_per_key(flags_, tenants)),
      ledger_(fleet.router(), flags_,
              [this](const Completion& completion) { metrics_.count_request(completion); }) {}

void Service::attend(Connection& connection) {
  converse(connection, flags_.max_body,
           {.respond = [this](const HttpRequest& request) { return respond(request); },
            .count = [this](int status) { metrics_.count_response(status); }});
}

HttpResponse Service::respond(const HttpRequest& request) {
  const std::string& path = request.path;
  const bool get = request.method == "GET";
  tenants_.check_host(request);
  if (path == "/health") return get ? health() : wrong_method("GET");

  const std::string tenant = tenants_.identify(request);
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

Query Service::read_request(const HttpRequest& request, bool chat, Claim& claim) {
  auto charge = std::make_unique<BodyBudget::Charge>(bodies_, claim.tenant);
  const std::string body = request.read_body(*charge);
  claim.digest = Digest::sha256().add(request.path).add(body).hex();
  // Parsed JSON can take many times the memory of its text, so large bodies take turns.
  std::unique_lock turn(large_parse_, std::defer_lock);
  if (body.size() > BodyBudget::small_body) turn.lock();
  Query query = read_query(body, chat, flags_, defaults_);
  query.charge = std::move(charge);
  return query;
}

HttpResponse Service::complete(const HttpRequest& request, const std::string& tenant, bool chat) {
  const std::optional<EventId> last_event = last_event_of(request);
  Claim claim{tenant, key_of(request, last_event), {}};
  if (last_event) claim.resumes = last_event->tag;
  Query query = read_request(request, chat, claim);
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

// A gateway merges and replays requests by what is said here, and the defaults change their text.
Record Service::describe(ModelStatus model) const {
  if (const std::string digest = digest_of_defaults(defaults_); !digest.empty()) {
    model.info.settings += '-' + digest;
  }
  if (const auto temperature = defaults_.sampling.temperature)
    model.info.greedy = *temperature == 0;
  return model_record(model, started_, flags_.heartbeat);
}

HttpResponse Service::list_models() const {
  if (ledger_.stats().draining) throw ApiError::from(shutting_down());
  std::vector<Record> data;
  for (const ModelStatus& model : fleet_.stats().models) {
    data.push_back(describe(model));
  }
  return {.body = Record().add("object", "list").add("data", data).json()};
}

HttpResponse Service::describe_model(const std::string& name) const {
  const std::string id = fleet_.model_id(name);
  const std::vector<ModelStatus> models = fleet_.stats().models;
  const auto found = std::find_if(models.begin(), models.end(),
                                  [&id](const ModelStatus& model) { return model.name == id; });
  return {.body = describe(*found).json()};
}

}  // namespace drywood::cli
