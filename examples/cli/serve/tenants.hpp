// Who is asking. Each API key is a tenant.
#pragma once

#include <string>
#include <vector>

#include "exchange.hpp"
#include "flags.hpp"

namespace drywood::cli {

/// Whether a key or id can stand in a header as it is. cpp-httplib would decode a '%'.
bool is_header_word(std::string_view text, std::size_t longest);

/// One for each line, without blank lines and those that begin with '#'. Fails if there are none.
std::vector<std::string> read_keys(const std::string& path);

class Tenants {
 public:
  explicit Tenants(const ServeFlags& flags);

  bool need_keys() const { return !digests_.empty(); }

  /// The same on every server for one key, which it does not reveal. Empty where no key is needed.
  /// Throws `ApiError` at a stranger.
  std::string identify(const HttpRequest& request) const;

 private:
  std::string authenticate(const HttpRequest& request) const;

  std::vector<std::string> digests_;
};

}  // namespace drywood::cli
