#include "server/authenticator.hpp"

#include <openssl/crypto.h>

#include "base/strings.hpp"
#include "hub/digest.hpp"
#include "server/cors.hpp"

namespace drywood::server {
namespace {

std::string key_digest(std::string_view key) {
  return Digest::sha256().add("drywood tenant\n").add(key).hex();
}

/// In lower case, without the port, a final dot, or the brackets of an IPv6 address.
std::string host_name(std::string_view host) {
  const bool bracketed = host.starts_with('[');
  if (bracketed) host.remove_prefix(1);
  host = host.substr(0, host.find(bracketed ? ']' : ':'));
  if (host.ends_with('.')) host.remove_suffix(1);
  return ascii_lower(host);
}

}  // namespace

bool is_header_word(std::string_view text, std::size_t longest) {
  return !text.empty() && text.size() <= longest && is_visible_ascii(text) &&
         text.find('%') == text.npos;
}

Authenticator::Authenticator(const ServerOptions& options)
    : options_(options), hosts_{"localhost", host_name(options.host)} {
  for (const std::string& host : options.allowed_hosts) hosts_.push_back(host_name(host));
  for (const std::string& key : options.api_keys) digests_.push_back(key_digest(key));
}

// No stranger's DNS can point one of these at this server.
bool Authenticator::is_own_host(std::string_view host) const {
  const std::string name = host_name(host);
  return os::is_ip_address(name) || name.ends_with(".localhost") ||
         std::find(hosts_.begin(), hosts_.end(), name) != hosts_.end();
}

// After DNS rebinding a foreign page's origin is its Host too, so the name counts on every
// interface, also where `check_host` lets it pass.
bool Authenticator::is_own_page(const HttpRequest& request) const {
  const auto host = request.header("Host");
  return host && request.header("Origin") == "http://" + *host && is_own_host(*host);
}

void Authenticator::check_host(const HttpRequest& request) const {
  const auto host = request.header("Host");
  // nginx sends the name of the example's upstream block, without the port that a browser adds.
  if (need_keys() || !host || *host == "drywood") return;
  if (is_own_host(*host) || !LocalAddress(request.connection.socket()).loopback()) return;
  throw ApiError(403, "host_refused",
                 "Host: a server without API keys does not answer to this name. Use localhost, or "
                 "start the server with --allow-host NAME or --api-key-file");
}

// Digests have one length and all are compared, so the time tells nothing about any key.
bool Authenticator::is_known(const std::string& given) const {
  bool known = false;
  for (const std::string& digest : digests_) {
    known |= CRYPTO_memcmp(digest.data(), given.data(), given.size()) == 0;
  }
  return known;
}

std::string Authenticator::authenticate(const HttpRequest& request) const {
  if (!need_keys()) {
    // Any web page could otherwise put a server on the visitor's machine to work.
    // Desktop programs send an origin too, with a scheme of their own.
    const std::string origin = request.header("Origin").value_or("");
    if (!origin.starts_with("http") && origin != "null") return {};
    if (is_own_page(request) || allowed_origin(options_, request)) return {};
    throw ApiError(403, "origin_refused",
                   "web pages are served only with --cors ORIGIN, or by a server with API keys");
  }
  constexpr std::string_view scheme = "bearer ";
  const std::string header = request.header("Authorization").value_or("");
  // Anthropic's clients send a header of their own, or either or both.
  std::optional<std::string> key = request.header("X-Api-Key");
  if (ascii_lower(header).starts_with(scheme) && (!key || !is_known(key_digest(trimmed(*key))))) {
    key = header.substr(scheme.size());
  }
  if (!key) {
    throw ApiError(401, "invalid_api_key", "expected the header \"Authorization: Bearer KEY\"");
  }
  std::string given = key_digest(trimmed(*key));
  if (!is_known(given))
    throw ApiError(401, "invalid_api_key", "the API key is not one of this server's");
  return given;
}

std::string Authenticator::identify(const HttpRequest& request) const {
  const std::string tenant = authenticate(request);
  const auto part = request.header("Drywood-Tenant");
  if (!part) return tenant;
  if (!is_header_word(*part, 256)) {
    throw ApiError(400, "invalid_argument",
                   "Drywood-Tenant: expected up to 256 ASCII characters, with no space or '%'");
  }
  const auto digest_of = [&](std::string_view name) {
    return '/' + Digest::sha256().add("drywood subtenant\n" + tenant + '\n').add(name).hex();
  };
  // The key stays in front, so that all its parts count as one against other keys. A gateway sends
  // CLIENT_KEY/PART for a client that divides its key, and CLIENT_KEY stays in front likewise. A
  // gateway without keys sends /PART, and has no client keys to keep apart.
  const std::size_t slash = part->find('/', 1);
  return tenant + (slash == part->npos ? "" : digest_of(part->substr(0, slash))) + digest_of(*part);
}

}  // namespace drywood::server
