#include "tenants.hpp"

#include <arpa/inet.h>
#include <openssl/crypto.h>
#include <strings.h>

#include <algorithm>
#include <cctype>

#include "api_error.hpp"
#include "digest.hpp"
#include "failure.hpp"
#include "files.hpp"

namespace drywood::cli {
namespace {

constexpr std::size_t longest_api_key = 1024;
constexpr std::string_view api_key_rule = "1 to 1024 ASCII characters, with no space or '%'";

std::string key_digest(std::string_view key) {
  return Digest::sha256().add("drywood tenant\n").add(key).hex();
}

/// A key may itself have a '#' inside it.
std::string_view without_comment(std::string_view line) {
  if (line.starts_with('#')) return {};
  return trimmed(line.substr(0, std::min(line.find(" #"), line.find("\t#"))));
}

/// In lower case, without the port, a final dot, or the brackets of an IPv6 address.
std::string host_name(std::string_view host) {
  const bool bracketed = host.starts_with('[');
  if (bracketed) host.remove_prefix(1);
  host = host.substr(0, host.find(bracketed ? ']' : ':'));
  if (host.ends_with('.')) host.remove_suffix(1);
  std::string name(host);
  for (char& c : name) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return name;
}

bool is_ip_address(const std::string& name) {
  in6_addr address{};
  return inet_pton(AF_INET, name.c_str(), &address) == 1 ||
         inet_pton(AF_INET6, name.c_str(), &address) == 1;
}

}  // namespace

bool is_header_word(std::string_view text, std::size_t longest) {
  return !text.empty() && text.size() <= longest &&
         std::all_of(text.begin(), text.end(),
                     [](char c) { return c > ' ' && c <= '~' && c != '%'; });
}

std::vector<std::string> read_keys(const std::string& path) {
  const std::string text = read_lines(path);
  std::vector<std::string> keys;
  for (std::size_t start = 0, number = 1; start < text.size(); ++number) {
    const std::size_t end = std::min(text.find('\n', start), text.size());
    const std::string_view line =
        without_comment(trimmed(std::string_view(text).substr(start, end - start)));
    start = end + 1;
    if (line.empty()) continue;
    if (!is_header_word(line, longest_api_key)) {
      fail("{} line {}: expected a key of {}", path, number, api_key_rule);
    }
    keys.emplace_back(line);
  }
  if (keys.empty()) fail("{}: expected a key on each line, found none", path);
  return keys;
}

Tenants::Tenants(const ServeFlags& flags) : hosts_{"localhost", host_name(flags.host)} {
  for (const std::string& host : flags.allowed_hosts) {
    if (!is_header_word(host, 255) || host.find_first_of("/*") != std::string::npos) {
      fail<UsageError>("--allow-host: expected a name such as llm.example.com, found \"{}\"", host);
    }
    hosts_.push_back(host_name(host));
  }
  for (const std::string& key : flags.api_keys) {
    if (!is_header_word(key, longest_api_key)) {
      fail<UsageError>("--api-key: expected {}", api_key_rule);
    }
    digests_.push_back(key_digest(key));
  }
  if (!flags.api_key_file) return;
  for (const std::string& key : read_keys(*flags.api_key_file)) digests_.push_back(key_digest(key));
}

void Tenants::check_host(const HttpRequest& request) const {
  const auto host = request.header("Host");
  // nginx sends the name of the example's upstream block, without the port that a browser adds.
  if (need_keys() || !host || *host == "drywood") return;
  const std::string name = host_name(*host);
  if (is_ip_address(name) || name.ends_with(".localhost") ||
      std::find(hosts_.begin(), hosts_.end(), name) != hosts_.end() ||
      !LocalAddress(request.connection.socket()).loopback()) {
    return;
  }
  throw ApiError(403, "host_refused",
                 "Host: a server without API keys does not answer to this name. Use localhost, or "
                 "start the server with --allow-host NAME or --api-key-file");
}

std::string Tenants::authenticate(const HttpRequest& request) const {
  if (!need_keys()) {
    // Any web page could otherwise put a server on the visitor's machine to work.
    // Desktop programs send an origin too, with a scheme of their own.
    const std::string origin = request.header("Origin").value_or("");
    if (!origin.starts_with("http") && origin != "null") return {};
    throw ApiError(403, "origin_refused", "web pages are served only by a server with API keys");
  }
  constexpr std::string_view scheme = "Bearer ";
  const std::string header = request.header("Authorization").value_or("");
  if (strncasecmp(header.c_str(), scheme.data(), scheme.size()) != 0) {
    throw ApiError(401, "invalid_api_key", "expected the header \"Authorization: Bearer KEY\"");
  }
  // Digests have one length and all are compared, so the time tells nothing about any key.
  const std::string given = key_digest(trimmed(std::string_view(header).substr(scheme.size())));
  bool known = false;
  for (const std::string& digest : digests_) {
    known |= CRYPTO_memcmp(digest.data(), given.data(), given.size()) == 0;
  }
  if (!known) throw ApiError(401, "invalid_api_key", "the API key is not one of this server's");
  return given;
}

std::string Tenants::identify(const HttpRequest& request) const {
  const std::string tenant = authenticate(request);
  const auto part = request.header("Drywood-Tenant");
  if (!part) return tenant;
  if (!is_header_word(*part, 256)) {
    throw ApiError(400, "invalid_argument",
                   "Drywood-Tenant: expected up to 256 ASCII characters, with no space or '%'");
  }
  // The key stays in front, so that all its parts can be given one share.
  return tenant + '/' +
         Digest::sha256().add("drywood subtenant\n" + tenant + '\n').add(*part).hex();
}

}  // namespace drywood::cli
