// What a server adds to `read_request`: defaults and limits that a local batch does not need.
#pragma once

#include <string_view>

#include "protocols/requests.hpp"
#include "server/options.hpp"

namespace drywood::server {

/// These throw `ApiError`.
Json parse_body(std::string_view text);
openai::CompletionRequest read_completion_request(const Json& json, openai::Api api,
                                                  const ServerOptions& server);

/// Runs `work`, and turns its failure into an `ApiError`. `JsonField` calls a wrong value corrupt,
/// which here is the client's mistake.
void with_api_errors(const std::function<void()>& work);

}  // namespace drywood::server
