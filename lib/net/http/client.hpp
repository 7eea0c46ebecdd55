// One upstream server: its checked URL and options, its connections, and its list of models.
#pragma once

#include "drywood/http.hpp"
#include "http/transport.hpp"
#include "protocols/errors.hpp"
#include "protocols/models.hpp"

namespace drywood::http {

/// Throws `unavailable`.
Json parse_document(std::string_view text);

/// Keeps the secrets of a URL apart from what messages may show. Safe to share between threads.
class Client {
 public:
  /// Throws `invalid_argument`, whose message holds no part of the URL or the key.
  Client(std::string_view url, const HttpOptions& options);

  const HttpOptions& options() const noexcept { return options_; }
  /// Scheme, host, port and path, with no slash at the end. It holds no secret.
  const std::string& base() const noexcept { return base_; }

  /// As `Transport::run`, with the credentials. The exchange's `url` is what follows `base()`.
  Outcome run(Exchange exchange, const std::stop_token& cancel);
  std::vector<openai::RemoteModel> list_models(const std::stop_token& cancel);
  /// The health check. Throws `unavailable` if the server cannot answer for that model now.
  openai::RemoteModel find_model(const std::string& id, const std::stop_token& cancel);

  /// As `openai::read_error`, with this server's secrets taken out.
  openai::RemoteError read_error(long status, std::string_view body) const;
  /// Makes a response that cannot be read the server's failure, and names the server in those.
  Error attribute(Error error) const;

 private:
  ConnectionOptions read_url(std::string_view url);

  const HttpOptions options_;
  std::string base_;
  std::string query_;  // With its "?", or empty.
  std::vector<std::string> secrets_;
  Transport transport_;
};

}  // namespace drywood::http
