#include "server/upstreams.hpp"

#include "base/file.hpp"

namespace drywood::server {
namespace {

// The largest tokenizers have about 10 MiB of tables.
constexpr std::size_t max_relayed_bytes = std::size_t{64} << 20;

HttpResponse ask_upstream(http::Client& client, std::string_view path, const std::string& id,
                          const std::string& body) {
  // Other servers have the paths of their tokenizers at the root.
  const bool ours = client.find_model(id, {}).dialect == openai::Dialect::drywood;
  const bool at_root = !ours && path.find('/') == path.npos && client.base().ends_with("/v1");
  const bool get = !ours && path == "tokenizer_info";
  HttpResponse response;
  const auto receive = [&](const http::ResponseHead& /*head*/, std::string_view bytes) {
    if (response.body.append(bytes).size() <= max_relayed_bytes) return true;
    fail(ErrorCode::unavailable, "it sent more than {} bytes", max_relayed_bytes);
  };
  const http::Outcome outcome = client.run({.method = get ? "GET" : "POST",
                                            .url = format_text("{}/{}", at_root ? "/.." : "", path),
                                            .body = get ? std::string_view() : body,
                                            .silence = client.options().timeout.count(),
                                            .receive = receive},
                                           {});
  if (!outcome.fault.empty()) fail(ErrorCode::unavailable, "{}", outcome.fault);
  if (outcome.head.status == 404)
    fail(ErrorCode::unsupported, "the upstream server has no /{}", path);
  if (outcome.head.status != 200)
    throw Failure(client.read_error(outcome.head.status, response.body).error);
  if (path == "tokenizer") response.type = "application/octet-stream";
  return response;
}

}  // namespace

void Upstreams::add(std::string_view url, const HttpOptions& options) {
  clients_.push_back(std::make_unique<http::Client>(url, options));
}

HttpResponse Upstreams::relay(std::string_view path, const std::string& id,
                              const Json& body) const {
  Json::Object members = *body.get<Json::Object>();
  std::erase_if(members, [](const auto& member) { return member.first == "model"; });
  const std::string text = Json(std::move(members)).add("model", id).dump_strict();
  Error error;
  for (const auto& client : clients_) {
    auto response = guard([&] { return ask_upstream(*client, path, id, text); });
    if (response) return *std::move(response);
    error = client->attribute(response.error());
    if (error.code != ErrorCode::unavailable) break;
  }
  throw ApiError::from(error);
}

Tokenizer Upstreams::tokenizer(const std::string& id, const std::string& fingerprint) {
  const std::lock_guard lock(mutex_);
  if (tokenizer_ && fingerprint == fingerprint_) return *tokenizer_;
  const auto made = Tokenizer::from_tables(text_bytes(relay("tokenizer", id, Json::Object()).body));
  if (!made)
    throw ApiError::from({ErrorCode::unavailable, "from its upstream, " + made.error().message});
  fingerprint_ = fingerprint;
  return tokenizer_.emplace(*made);
}

}  // namespace drywood::server
