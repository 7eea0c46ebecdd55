#include "server/cors.hpp"

#include <algorithm>

#include "base/strings.hpp"

namespace drywood::server {

std::optional<std::string> parse_origin(std::string_view text) {
  if (text == "*") return "*";
  if (text.ends_with('/')) text.remove_suffix(1);
  std::string origin = ascii_lower(text);
  const std::size_t host = origin.find("://");
  if (host == 0 || host == origin.npos || host + 3 == origin.size() || !is_visible_ascii(origin) ||
      origin.find_first_of("/*?#@", host + 3) != origin.npos) {
    return std::nullopt;
  }
  // Browsers leave out a scheme's usual port.
  const std::string_view port = origin.starts_with("https:") ? ":443" : ":80";
  if (origin.ends_with(port)) origin.resize(origin.size() - port.size());
  return origin;
}

std::optional<std::string> allowed_origin(const ServerOptions& options,
                                          const HttpRequest& request) {
  std::optional<std::string> origin = request.header("Origin");
  const auto matches = [&](const std::string& listed) { return listed == "*" || listed == origin; };
  if (!origin || !is_visible_ascii(*origin) ||
      std::ranges::none_of(options.cors_origins, matches)) {
    return std::nullopt;
  }
  return origin;
}

HttpResponse answer_preflight(const ServerOptions& options, const HttpRequest& request) {
  if (!allowed_origin(options, request)) {
    throw ApiError(403, "origin_refused",
                   "pages of this origin are not served. Start the server with --cors ORIGIN");
  }
  // The clients' libraries add headers of their own, so all that are asked for are allowed.
  std::string headers = request.header("Access-Control-Request-Headers").value_or("");
  std::erase_if(headers, [](char c) { return c <= ' ' || c > '~'; });
  return {.status = 204,
          .headers = {{"Access-Control-Allow-Methods", "GET, POST, DELETE"},
                      {"Access-Control-Allow-Headers", headers},
                      {"Access-Control-Allow-Private-Network", "true"},
                      {"Access-Control-Max-Age", "600"}}};
}

void add_cors_headers(const ServerOptions& options, const HttpRequest& request,
                      HttpResponse& response) {
  if (options.cors_origins.empty()) return;
  response.headers.emplace_back("Vary", "Origin");
  const std::optional<std::string> origin = allowed_origin(options, request);
  if (!origin) return;
  response.headers.emplace_back("Access-Control-Allow-Origin", *origin);
  response.headers.emplace_back("Access-Control-Expose-Headers", "X-Request-Id, Retry-After");
}

}  // namespace drywood::server
