#include "http/catalog.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "http/responses.hpp"

namespace drywood::http {
namespace {

constexpr std::size_t largest_count = std::size_t{1} << 53;

std::size_t count_in(const JsonField& field) { return field ? field.integer(0, largest_count) : 0; }

void read_drywood_offer(const JsonField& own, Offer& offer) {
  offer.dialect = Dialect::drywood;
  offer.available = own["available"].boolean_or(true);
  offer.info = {.fingerprint = own["fingerprint"].string_or(""),
                .settings = own["settings"].string_or(""),
                .context = count_in(own["context"]),
                .greedy = own["greedy"].boolean_or(false),
                .running = count_in(own["running"]),
                .queued = count_in(own["queued"]),
                .max_running = count_in(own["max_running"]),
                .cache_tokens = count_in(own["cache_tokens"]),
                .heat = std::clamp(own["heat"].number_or(0), 0.0, 1.0)};
  if (const JsonField heartbeat = own["heartbeat_ms"]) {
    offer.heartbeat = ticks(Milliseconds(std::clamp(heartbeat.number(), 0.0, 1e9)));
  }
}

Offer read_offer(const JsonField& entry) {
  Offer offer{.model = entry["id"].string()};
  // A later protocol is spoken to as OpenAI's, which every drywood server also is.
  if (entry["drywood"]["protocol"].number_or(0) == 1) {
    read_drywood_offer(entry["drywood"], offer);
  } else if (entry["owned_by"].string_or("") == "llamacpp") {
    offer.dialect = Dialect::llama_cpp;
  } else {
    if (entry["owned_by"].string_or("") == "vllm") offer.dialect = Dialect::vllm;
    offer.info.context = count_in(entry["max_model_len"]);
  }
  return offer;
}

}  // namespace

std::vector<Offer> fetch_offers(Client& client, const std::stop_token& cancel) {
  const Settings& settings = client.settings();
  std::string body;
  const Exchange exchange{.path = "/models",
                          .silence = ticks(settings.options.timeout),
                          .limit = ticks(settings.options.timeout),
                          .receive = [&](const Head& /*head*/, std::string_view bytes) {
                            check_document_size(body.append(bytes).size());
                            return true;
                          }};
  const Ending ending = client.run(exchange, cancel);
  if (!ending.fault.empty()) fail(ErrorCode::unavailable, "{}", ending.fault);
  if (ending.head.status != 200) {
    fail(ErrorCode::unavailable, "asked for its models, {}",
         Refusal(ending.head.status, body, settings).error.message);
  }
  const Json document = parse_document(body);
  std::vector<Offer> offers;
  for (const Json& entry : JsonField(document, "its list of models")["data"].array()) {
    offers.push_back(read_offer({entry, "one of its models"}));
  }
  return offers;
}

Offer fetch_offer(Client& client, const std::string& model, const std::stop_token& cancel) {
  const std::vector<Offer> offers = fetch_offers(client, cancel);
  const auto found = std::ranges::find(offers, model, &Offer::model);
  if (found != offers.end()) {
    if (found->available) return *found;
    fail(ErrorCode::unavailable, "it has no working endpoint for {}", quote(model));
  }
  const Dialect dialect = offers.empty() ? Dialect::openai : offers.front().dialect;
  if (dialect == Dialect::drywood) {
    fail(ErrorCode::unavailable, "it has no model {}; the first of its {} is {}", quote(model),
         offers.size(), quote(offers.front().model));
  }
  // Other servers answer to names that they do not list.
  return {.model = model, .dialect = dialect};
}

}  // namespace drywood::http
