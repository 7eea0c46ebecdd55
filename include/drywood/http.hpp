// A router's endpoints on any server that speaks OpenAI's API. Link `drywood::http`.
#pragma once

#include <cstddef>
#include <filesystem>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "drywood/host.hpp"
#include "drywood/result.hpp"
#include "drywood/router.hpp"

namespace drywood {

/// Stands in `Completion::tokens` for each token of a server that tells only their number.
inline constexpr Token unknown_token = -1;

/// Times are at most a day.
struct HttpOptions {
  std::string api_key{};  ///< Sent as a bearer token.
  /// Authorities to trust, in place of the system's. The server's certificate is always verified.
  std::filesystem::path ca_file{};
  /// For making a connection, and for the whole of a health check.
  Milliseconds timeout{5000};
  /// A connection is given up when no byte has moved for this long. Many servers are silent while a
  /// request waits and its prompt is read. A drywood server is not, and is given up sooner.
  Milliseconds silence_timeout{300'000};
  /// How long to keep trying to get back to a drywood server's stream; 0 is not at all.
  Milliseconds resume_timeout{10'000};
  /// Limits all that a server sends for one request. One event or JSON document may have 8 MiB.
  std::size_t max_response_bytes = std::size_t{256} << 20;
};

/// The server's `model`, ready for `RouterOptions::endpoints`. Change the result's `model` to offer
/// it under another name. Its `name` is "MODEL@URL", without user, password and query. `url` is
///
///     http[s]://[USER:PASSWORD@]HOST[:PORT][/PATH][?QUERY]
///
/// where PATH is what comes before "/chat/completions", by default "v1". Nothing connects until the
/// endpoint is used, so this fails only for a bad URL or option. Redirects are not followed. The
/// environment's proxies are used, except for loopback. Neither a stop nor a timeout can cut short
/// the system's look-up of a host name.
Result<EndpointOptions> make_http_endpoint(std::string_view url, std::string_view model,
                                           const HttpOptions& options = {});

/// Asks the server for the names of its models, and gives them in its order.
Result<std::vector<std::string>> list_http_models(std::string_view url,
                                                  const HttpOptions& options = {},
                                                  const std::stop_token& cancel = {});

}  // namespace drywood
