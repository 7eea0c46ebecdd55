// Reads a client's request. Its fields come from the table in request/fields.hpp, and each API
// adds only those that it spells in a way of its own.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "drywood/router.hpp"
#include "format/json.hpp"

namespace drywood::openai {

/// By their paths: completions, chat/completions, responses, and Anthropic's messages.
enum class Api { text, chat, responses, messages };

/// One of the two is set.
struct Prompt {
  std::string text{};
  std::vector<Token> tokens{};
};

/// What the response is to look like.
struct ResponseOptions {
  Api api = Api::text;
  bool stream = false;
  bool include_usage = false;
  bool logprobs = false;
  bool return_tokens = false;
  bool echo = false;
  bool as_function_call = false;  ///< The request has OpenAI's older `functions`.
  std::size_t n = 1;              ///< Choices for each prompt.
  /// With `echo` or several prompts, all of them. The request has the first.
  std::vector<Prompt> prompts{};
  std::vector<std::string> ignored{};  ///< The request's unknown fields.
  Json repeated{};                     ///< Its fields that the response must repeat.
  std::string adapter{};               ///< If the request's model is an adapter, its name.

  std::size_t choices() const noexcept { return n * std::max<std::size_t>(prompts.size(), 1); }
};

struct CompletionRequest {
  Request request{};
  RouteOptions route{};
  ResponseOptions response{};
  std::string cache_salt{};  ///< Requests share cached pages only if they agree in it.
};

constexpr std::size_t max_choices = 128;

std::optional<RequestClass> request_class_named(std::string_view name);

/// Whether a body has a limit of tokens under any name for it, even if that is -1 for none.
bool has_token_limit(const JsonField& body);

/// Reads `body` over the defaults in `into`, whose `response.api` says which kind it is. The caller
/// reads `own_key` itself. Throws an `ApiError` that names all fields that cannot be honoured, or
/// else the first that is wrong.
void read_request(const JsonField& body, CompletionRequest& into, std::string_view own_key = {});

// For a request that comes by no path, and gets one plain reply: a line of `batch`, or the C API's.

/// Throws unless it has exactly one of a prompt and messages.
Api api_of(const JsonField& body);
/// `read_request`, but it refuses an unknown key, which is most likely a typo, and several replies.
void read_single_request(const JsonField& body, CompletionRequest& into, std::string_view own_key);

// For the readers of each API.

/// Reads one of OpenAI's chat fields. False if there is none of that name.
bool read_common_field(std::string_view key, const JsonField& json, CompletionRequest& into);
/// Lists a field among those that are ignored.
void note_ignored(std::string_view name, CompletionRequest& into);

}  // namespace drywood::openai
