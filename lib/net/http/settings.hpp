// A URL and its options, checked, with the secrets held apart from what messages may show.
#pragma once

#include <string>
#include <string_view>

#include "drywood/http.hpp"

namespace drywood::http {

/// Whether it can stand in a URL or a header as one word.
bool is_visible_ascii(std::string_view text) noexcept;

struct Settings {
  /// Throws `invalid_argument`, whose message holds no part of the URL or the key.
  Settings(std::string_view url, const HttpOptions& given);

  /// What a server said, with every secret in it replaced.
  std::string censor(std::string text) const;

  HttpOptions options;
  std::string base;   ///< Scheme, host, port and path, with no slash at the end. Fit to be shown.
  std::string query;  ///< With its "?", or empty.
  std::string user;
  std::string password;
  bool loopback = false;
};

}  // namespace drywood::http
