#include "api_error.hpp"

#include <array>
#include <string_view>

#include "json.hpp"
#include "messages.hpp"

namespace drywood::cli {
namespace {

/// The library's messages begin with its own name for the option that is at fault.
constexpr std::array<std::pair<std::string_view, std::string_view>, 4> field_of_option{{
    {"prompt", "prompt"},
    {"stop_tokens", "stop_token_ids"},
    {"variables", "chat_template_kwargs"},
    {"render.now", "template_time"},
}};

std::pair<int, const char*> status_and_code(ErrorCode code) {
  switch (code) {
    case ErrorCode::invalid_argument: return {400, "invalid_argument"};
    case ErrorCode::unsupported: return {400, "unsupported"};
    case ErrorCode::limit_exceeded: return {400, "limit_exceeded"};
    case ErrorCode::out_of_memory: return {400, "out_of_memory"};
    case ErrorCode::context_full: return {400, "context_length_exceeded"};
    case ErrorCode::busy: return {429, "busy"};
    case ErrorCode::cancelled: return {499, "cancelled"};
    case ErrorCode::unavailable: return {503, "unavailable"};
    case ErrorCode::deadline_exceeded: return {504, "deadline_exceeded"};
    default: return {500, "internal"};
  }
}

const char* error_type(int status) {
  if (status == 401) return "authentication_error";
  if (status == 429) return "rate_limit_error";
  return status < 500 ? "invalid_request_error" : "server_error";
}

}  // namespace

ApiError ApiError::from(const Error& error) {
  const auto [status, code] = status_and_code(error.code);
  const std::string_view option =
      std::string_view(error.message).substr(0, error.message.find(':'));
  for (const auto& [known, field] : field_of_option) {
    if (option != known) continue;
    const std::string name(field);
    return {status, code, "request: " + name + error.message.substr(option.size()), name};
  }
  return {status, code, in_command_terms(error.message)};
}

std::string ApiError::json() const {
  Record error;
  error.add("message", what()).add("type", error_type(status_));
  field_.empty() ? error.add_null("param") : error.add("param", field_);
  return Record().add("error", error.add("code", code_)).json();
}

HttpResponse ApiError::response() const {
  HttpResponse response{.status = status_, .body = json()};
  if (status_ == 401) response.headers.emplace_back("WWW-Authenticate", "Bearer");
  if (status_ == 429 || status_ == 503) response.headers.emplace_back("Retry-After", "1");
  return response;
}

}  // namespace drywood::cli
