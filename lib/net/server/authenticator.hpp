// Who is asking. Each API key is a tenant.
#pragma once

#include "server/http_session.hpp"
#include "server/options.hpp"

namespace drywood::server {

/// Whether a key or id can stand in a header as it is. cpp-httplib would decode a '%'.
bool is_header_word(std::string_view text, std::size_t longest);

class Authenticator {
 public:
  explicit Authenticator(const ServerOptions& options);

  bool need_keys() const { return !digests_.empty(); }
  std::size_t key_count() const { return digests_.size(); }

  /// Throws `ApiError` if a server without keys is reached on loopback under a foreign name. A web
  /// page can point its own name at 127.0.0.1, and its browser then lets it read the answers.
  void check_host(const HttpRequest& request) const;

  /// The tenant of a request. It is a digest, so it is the same on every server and does not reveal
  /// the key. Without keys it is empty. Throws `ApiError` if the key is missing or wrong.
  std::string identify(const HttpRequest& request) const;

 private:
  bool is_own_host(std::string_view host) const;
  bool is_own_page(const HttpRequest& request) const;
  bool is_known(const std::string& given) const;
  std::string authenticate(const HttpRequest& request) const;

  std::vector<std::string> digests_;
  const ServerOptions& options_;
  std::vector<std::string> hosts_;
};

}  // namespace drywood::server
