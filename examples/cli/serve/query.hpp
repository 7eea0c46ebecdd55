// Reads the body of a request for a completion.
#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "body_budget.hpp"
#include "drywood/router.hpp"
#include "flags.hpp"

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
  std::unique_ptr<BodyBudget::Charge> charge{};
};

/// Throws `ApiError` at the first field that is wrong, or that cannot be honoured.
Query read_query(std::string_view body, bool chat, const ServeFlags& flags,
                 const GenerateOptions& defaults);

}  // namespace drywood::cli
