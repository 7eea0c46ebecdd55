#include "upstreams.hpp"

#include "drywood/http.hpp"
#include "failure.hpp"
#include "tenants.hpp"

namespace drywood::cli {
namespace {

/// One for each upstream. Empty for none.
std::vector<std::string> upstream_keys(const ServeFlags& flags) {
  const std::size_t count = flags.upstreams.size();
  std::vector<std::string> keys(1);
  if (flags.upstream_key_file) keys = read_keys(*flags.upstream_key_file);
  if (keys.size() != 1 && keys.size() != count) {
    fail("{}: expected one key, or one for each of the {} upstreams, found {}",
         flags.upstream_key_file.value_or(""), count, keys.size());
  }
  keys.resize(count, std::string(keys.front()));
  return keys;
}

}  // namespace

// Messages count the flags instead of quoting them, because a URL may hold a password.
std::vector<EndpointOptions> upstream_endpoints(const ServeFlags& flags) {
  const std::vector<std::string> keys = upstream_keys(flags);
  std::vector<EndpointOptions> endpoints;
  for (std::size_t i = 0; i < flags.upstreams.size(); ++i) {
    const HttpOptions options{.api_key = keys[i], .ca_file = flags.upstream_ca_file};
    const std::string& given = flags.upstreams[i];
    const std::size_t equals = given.find('=');
    const bool named = equals < given.find("://");
    const std::string url = named ? given.substr(equals + 1) : given;
    const auto add = [&](const std::string& model) {
      auto endpoint = make_http_endpoint(url, model, options);
      if (!endpoint) fail<UsageError>("--upstream number {}: {}", i + 1, endpoint.error().message);
      endpoints.push_back(*std::move(endpoint));
    };
    if (named) {
      add(given.substr(0, equals));
      continue;
    }
    const auto models = list_http_models(url, options);
    if (!models && models.error().code == ErrorCode::invalid_argument) {
      fail<UsageError>("--upstream number {}: {}", i + 1, models.error().message);
    }
    if (!models || models->empty()) {
      fail("--upstream number {}: {}. Write NAME=URL to start without asking for its models", i + 1,
           models ? "it lists no models" : models.error().message);
    }
    for (const std::string& model : *models) add(model);
  }
  return endpoints;
}

}  // namespace drywood::cli
