// What all of a server's responses have in common: bounded JSON, and errors.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "format/json.hpp"
#include "http/settings.hpp"

namespace drywood::http {

constexpr std::size_t most_document_bytes = std::size_t{8} << 20;

/// These throw `unavailable`.
void check_document_size(std::size_t bytes);
Json parse_document(std::string_view text);

/// A server's refusal, as a status or inside a stream.
struct Refusal {
  /// `status` is 200 for one inside a stream. `body` may be anything.
  Refusal(long status, std::string_view body, const Settings& settings);

  std::string code;  ///< The server's own name for it, if it gave one.
  Error error;
};

/// For the boundary: blames the server for what could not be read, and names it where it failed.
Error blame_server(Error error, const Settings& settings);

}  // namespace drywood::http
