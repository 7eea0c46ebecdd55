// Reads the body of a request for a completion.
#pragma once

#include <optional>
#include <string_view>

#include "drywood/router.hpp"

namespace drywood::cli {

/// What the response is to look like.
struct Form {
  bool chat = false;
  bool stream = false;
  bool usage_event = false;
  bool logprobs = false;
  bool tokens = false;
};

struct Query {
  Request request{};
  RouteOptions route{};
  Form form{};
};

/// "core", "non-core" or "auto".
std::optional<RequestClass> request_class_named(std::string_view name);

/// Throws `ApiError` at the first field that is wrong, or that cannot be honoured.
Query read_query(std::string_view body, bool chat, RequestClass default_class);

}  // namespace drywood::cli
