#include "tenants.hpp"

#include <openssl/crypto.h>
#include <strings.h>

#include <algorithm>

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
    const std::string_view line = trimmed(std::string_view(text).substr(start, end - start));
    start = end + 1;
    if (line.empty() || line.starts_with('#')) continue;
    if (!is_header_word(line, longest_api_key)) {
      fail("{} line {}: expected a key of {}", path, number, api_key_rule);
    }
    keys.emplace_back(line);
  }
  if (keys.empty()) fail("{}: expected a key on each line, found none", path);
  return keys;
}

Tenants::Tenants(const ServeFlags& flags) {
  for (const std::string& key : flags.api_keys) {
    if (!is_header_word(key, longest_api_key)) {
      fail<UsageError>("--api-key: expected {}", api_key_rule);
    }
    digests_.push_back(key_digest(key));
  }
  if (!flags.api_key_file) return;
  for (const std::string& key : read_keys(*flags.api_key_file)) digests_.push_back(key_digest(key));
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
  return Digest::sha256().add("drywood subtenant\n" + tenant + '\n').add(*part).hex();
}

}  // namespace drywood::cli
