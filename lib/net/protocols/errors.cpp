#include "protocols/errors.hpp"

#include <algorithm>
#include <array>

#include "base/utf8.hpp"
#include "format/json.hpp"
#include "request/fields.hpp"

namespace drywood::openai {
namespace {

struct ErrorName {
  ErrorCode code;
  int status;
  const char* name;
};

/// We write the first name of each code. The last two rows are llama.cpp's.
constexpr std::array error_names{
    ErrorName{ErrorCode::invalid_argument, 400, "invalid_argument"},
    ErrorName{ErrorCode::unsupported, 400, "unsupported"},
    ErrorName{ErrorCode::limit_exceeded, 400, "limit_exceeded"},
    ErrorName{ErrorCode::out_of_memory, 400, "out_of_memory"},
    ErrorName{ErrorCode::context_full, 400, "context_length_exceeded"},
    ErrorName{ErrorCode::busy, 429, "busy"},
    ErrorName{ErrorCode::cancelled, 499, "cancelled"},
    ErrorName{ErrorCode::unavailable, 503, "unavailable"},
    ErrorName{ErrorCode::deadline_exceeded, 504, "deadline_exceeded"},
    ErrorName{ErrorCode::context_full, 400, "exceed_context_size_error"},
    ErrorName{ErrorCode::unsupported, 501, "not_supported_error"},
};

// These servers have no name for a full context, and send it with the status 400 or 500, or inside
// a stream.
constexpr std::array<std::string_view, 9> context_phrases{
    // vLLM, in its various releases.
    "maximum context length",
    "maximum model length",
    "context length is only",
    "is too long and exceeds limit",
    "max_tokens must be at least 1, got -",
    // ik_llama.cpp and llama.cpp.
    "exceeds the available context size",
    "Context size has been exceeded",
    "context shift is disabled",
    // SGLang.
    "longer than the model's context length",
};

ErrorCode code_of_status(long status) noexcept {
  switch (status) {
    case 400:
    case 422: return ErrorCode::invalid_argument;
    case 413: return ErrorCode::limit_exceeded;
    case 429: return ErrorCode::busy;
    case 501: return ErrorCode::unsupported;
    default: return ErrorCode::unavailable;
  }
}

std::string string_member(const Json& object, std::string_view key) {
  const Json* member = object.find(key);
  const auto* text = member != nullptr ? member->get<std::string>() : nullptr;
  return text != nullptr ? *text : std::string();
}

/// `text` is valid UTF-8. A server's explanation needs more room than `quote` gives.
std::string one_line(std::string_view text) {
  constexpr std::size_t longest = 400;
  std::string line;
  while (!text.empty() && line.size() < longest) {
    const Utf8Char next = read_utf8(text);
    const bool control = next.code < ' ' || (next.code >= 0x7F && next.code < 0xA0);
    append_utf8(line, control ? U' ' : next.code);
    text.remove_prefix(next.size);
  }
  return text.empty() ? line : line + "...";
}

const char* error_type(int status) {
  if (status == 401) return "authentication_error";
  if (status == 429) return "rate_limit_error";
  return status < 500 ? "invalid_request_error" : "server_error";
}

}  // namespace

ApiError ApiError::from(const Error& error) {
  const auto known = std::ranges::find(error_names, error.code, &ErrorName::code);
  ApiError result = known == error_names.end()
                        ? ApiError(500, "internal", error.message)
                        : ApiError(known->status, known->name, error.message);
  // The library's messages begin with its own name for the option that is at fault.
  const std::string option = error.message.substr(0, error.message.find(':'));
  const Request any;
  for_each_request_field(any, [&](const RequestField& field, const auto& /*value*/) {
    if (field.scope == FieldScope::none) return;
    if (option != (field.option.empty() ? field.name : field.option)) return;
    const std::string name(field.name);
    result = {result.status_, result.code_,
              "request: " + name + error.message.substr(option.size()), name};
  });
  return result;
}

std::string ApiError::anthropic_json() const {
  constexpr std::pair<int, const char*> types[]{
      {401, "authentication_error"}, {403, "permission_error"}, {404, "not_found_error"},
      {413, "request_too_large"},    {429, "rate_limit_error"}, {503, "overloaded_error"},
      {504, "timeout_error"}};
  const char* type = status_ < 500 ? "invalid_request_error" : "api_error";
  for (const auto& [status, name] : types) type = status == status_ ? name : type;
  const Json members = Json().add("type", type).add("message", error().message).add("code", code_);
  return Json().add("type", "error").add("error", members).dump_strict();
}

std::string ApiError::json() const {
  const Json::Object members{{"message", error().message},
                             {"type", error_type(status_)},
                             {"param", param_.empty() ? Json() : Json(param_)},
                             {"code", code_}};
  return Json().add("error", members).dump_strict();
}

RemoteError read_error(long status, std::string_view body,
                       const std::function<std::string(std::string)>& censor) {
  RemoteError found{{code_of_status(status), status == 200
                                                 ? "the server broke off"
                                                 : format_text("the server answered {}", status)}};
  Error& error = found.error;
  if (status >= 300 && status < 400) {
    error.message += "; redirects are not followed, so give the URL that it leads to";
    return found;
  }
  if (status == 401 || status == 403) {  // What servers say here often quotes a part of the key.
    error.message += "; check the API key, or the user and password";
    return found;
  }
  const auto document = guard([&] { return parse_json(body, "error"); });
  if (!document) return found;
  const Json* wrapped = document->find("error");
  const Json& details = wrapped != nullptr ? *wrapped : *document;
  const auto* plain = details.get<std::string>();
  const std::string message = plain != nullptr ? *plain : string_member(details, "message");
  if (!message.empty()) error.message += ": " + one_line(censor(message));

  const std::string& code = found.code = string_member(details, "code");
  const std::string type = string_member(details, "type");
  for (const ErrorName& known : error_names) {
    // These two describe that server's own state, and must not end a request that another may
    // answer.
    if (known.code == ErrorCode::cancelled || known.code == ErrorCode::unavailable) continue;
    if (known.name == code || known.name == type) error.code = known.code;
  }
  // The server is there and has read the request, so the fault may lie in the request.
  if (status == 500 && !message.empty() && error.code == ErrorCode::unavailable) {
    error.code = ErrorCode::internal;
  }
  const auto said = [&](std::string_view words) {
    return message.find(words) != std::string::npos;
  };
  if (std::ranges::any_of(context_phrases, said)) error.code = ErrorCode::context_full;
  return found;
}

}  // namespace drywood::openai
