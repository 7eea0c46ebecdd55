// Reads a Redis URL.
#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "drywood/redis.hpp"

namespace drywood::redis {

struct Address {
  std::string host;
  std::uint16_t port = 0;

  std::string text() const;
  // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 takes the implied 0 for a pointer.
  friend auto operator<=>(const Address&, const Address&) = default;
};

/// Nothing unless `host` could be a name or a numeric address, and `port` is from 1 to 65535.
std::optional<Address> make_address(std::string_view host, std::string_view port);

struct Settings {
  bool tls = false;
  std::vector<Address> seeds;
  std::uint64_t database = 0;
  RedisStoreOptions options;

  /// The URL without its user, password and options.
  std::string description() const;
};

/// No message quotes the URL, because in a mistyped one any part may be the password.
Settings parse_settings(std::string_view url, const RedisStoreOptions& options);

}  // namespace drywood::redis
