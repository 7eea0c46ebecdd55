// Who is asking. Each API key is a tenant.
#pragma once

#include <string>
#include <vector>

#include "exchange.hpp"
#include "flags.hpp"

namespace drywood::cli {

/// Whether a key or id can stand in a header as it is. cpp-httplib would decode a '%'.
bool is_header_word(std::string_view text, std::size_t longest);

/// One for each line that is not blank. A '#' that begins a line or follows a space begins a
/// comment. Fails if there are none.
std::vector<std::string> read_keys(const std::string& path);

class Tenants {
 public:
  explicit Tenants(const ServeFlags& flags);

  bool need_keys() const { return !digests_.empty(); }
  std::size_t key_count() const { return digests_.size(); }

  /// Throws `ApiError` if a server without keys is reached on loopback under a foreign name. A web
  /// page can point its own name at 127.0.0.1, and its browser then lets it read the answers.
  void check_host(const HttpRequest& request) const;

  /// The same on every server for one key, which it does not reveal. Empty where no key is needed.
  /// Throws `ApiError` at a stranger.
  std::string identify(const HttpRequest& request) const;

 private:
  std::string authenticate(const HttpRequest& request) const;

  std::vector<std::string> digests_;
  std::vector<std::string> hosts_;
};

}  // namespace drywood::cli
