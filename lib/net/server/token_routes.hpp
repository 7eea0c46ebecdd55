// The paths that need a model's tokenizer but not its weights. A gateway passes them on.
#pragma once

#include <string_view>

#include "server/http_session.hpp"
#include "server/model_registry.hpp"
#include "server/options.hpp"

namespace drywood::server {

/// Each takes a POST, and "tokenizer_info" also a GET.
bool is_token_route(std::string_view path) noexcept;

/// `body` is an empty object for a GET. Throws `ApiError`.
HttpResponse answer_token_route(std::string_view path, const Json& body,
                                const ModelRegistry& models, const ServerOptions& options);

}  // namespace drywood::server
