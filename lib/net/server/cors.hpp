// Lets the pages of chosen origins use the server from a browser.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "server/http_session.hpp"
#include "server/options.hpp"

namespace drywood::server {

/// "*", or a scheme, a host and perhaps a port, as a browser sends them. Nothing for other text.
std::optional<std::string> parse_origin(std::string_view text);

/// The request's origin, if it has one and the options list it.
std::optional<std::string> allowed_origin(const ServerOptions& options, const HttpRequest& request);

/// The answer to a browser's OPTIONS, which carries no key.
HttpResponse answer_preflight(const ServerOptions& options, const HttpRequest& request);

/// For every response, errors and streams included.
void add_cors_headers(const ServerOptions& options, const HttpRequest& request,
                      HttpResponse& response);

}  // namespace drywood::server
