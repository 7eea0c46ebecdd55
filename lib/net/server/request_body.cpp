#include "server/request_body.hpp"

#include <utility>

#include "server/http_session.hpp"

namespace drywood::server {
namespace {

constexpr std::size_t max_body_values = 300'000;
constexpr std::size_t max_stops = 64;

}  // namespace

void with_api_errors(const std::function<void()>& work) {
  try {
    work();
  } catch (const ApiError&) {
    throw;
  } catch (const Failure& problem) {
    Error error = problem.error();
    if (error.code == ErrorCode::corrupt) error.code = ErrorCode::invalid_argument;
    throw ApiError::from(error);
  }
}

Json parse_body(std::string_view text) {
  auto json =
      guard([&] { return parse_strict_json(text, "request", max_json_depth, max_body_values); });
  if (!json) throw ApiError(400, "invalid_argument", json.error().message);
  return *std::move(json);
}

openai::CompletionRequest read_completion_request(const Json& json, openai::Api api,
                                                  const ServerOptions& server) {
  const JsonField body = JsonField::of_message(json, "request");
  openai::CompletionRequest parsed{.request = {.options = server.defaults},
                                   .route = {.request_class = server.default_class},
                                   .response = {.api = api}};
  openai::read_request(body, parsed);
  GenerateOptions& options = parsed.request.options;
  if (!openai::has_token_limit(body)) {
    // A limit that the client did not choose is no reason to let a reply go round in a cycle.
    if (options.max_tokens && !body["stop_on_repetition"]) options.stop_on_repetition = true;
    // This is OpenAI's default for raw text. An explicit null lifts it.
    if (!options.max_tokens && api == openai::Api::text && !body["max_tokens"].present()) {
      options.max_tokens = 16;
    }
  }
  if (options.stop != server.defaults.stop && options.stop.size() > max_stops) {
    throw ApiError(400, "invalid_argument", format_text("request: stop: more than {}", max_stops),
                   "stop");
  }
  if (const std::size_t choices = parsed.response.choices();
      choices > parsed.response.n && choices > server.max_requests) {
    throw ApiError(
        400, "limit_exceeded",
        format_text("request: prompt: {} choices are more than this server's queue of {} "
                    "holds. Send fewer prompts, or raise --max-queue",
                    choices, server.max_requests),
        "prompt");
  }
  for (const Message& message : parsed.request.messages) {
    const std::string& role = message.role;
    if (role == "system" || role == "user" || role == "assistant" || role == "tool") continue;
    throw ApiError(
        400, "invalid_argument",
        "request: messages: expected the role system, developer, user, assistant or tool",
        "messages");
  }
  if (!server.allow_priority && options.priority != 0)
    options.tenant_priority = std::exchange(options.priority, 0);
  return parsed;
}

}  // namespace drywood::server
