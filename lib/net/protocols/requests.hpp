// The body of a request for a completion, in both directions. Its fields come from the table in
// request/fields.hpp.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "format/json.hpp"
#include "protocols/models.hpp"

namespace drywood::openai {

/// What the response is to look like.
struct ResponseOptions {
  bool chat = false;
  bool stream = false;
  bool include_usage = false;
  bool logprobs = false;
  bool return_tokens = false;
  std::size_t choices = 1;  ///< OpenAI's `n`, which only the server reads.
};

struct CompletionRequest {
  Request request{};
  RouteOptions route{};
  ResponseOptions response{};
};

std::optional<RequestClass> request_class_named(std::string_view name);

/// Whether a body has a limit of tokens under any name for it, even if that is -1 for none.
bool has_token_limit(const JsonField& body);

/// Reads `body` over the defaults in `into`, whose `response.chat` says which kind it is. The
/// caller reads `own_key` itself. Throws `ApiError` at the first field that is wrong or cannot be
/// honoured.
void read_request(const JsonField& body, CompletionRequest& into, std::string_view own_key = {});

/// The body that asks an upstream server for a stream. Beyond OpenAI's own fields, it has only
/// those that the request sets. Throws `invalid_argument`, or `unsupported` for what the server
/// would ignore.
std::string write_request(const Request& request, const RemoteModel& model);

}  // namespace drywood::openai
