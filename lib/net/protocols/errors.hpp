// Errors in OpenAI's shape, in both directions.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "base/error.hpp"

namespace drywood::openai {

/// A failure that a client is to be told of.
class ApiError : public Failure {
 public:
  /// `code` is a literal. `param` is the member of the request that is at fault, if one is.
  ApiError(int status, const char* code, std::string message, std::string param = {})
      : Failure({ErrorCode::invalid_argument, std::move(message)}),
        status_(status),
        code_(code),
        param_(std::move(param)) {}
  static ApiError from(const Error& error);

  int status() const noexcept { return status_; }
  const char* code() const noexcept { return code_; }
  std::string json() const;
  /// In the shape of Anthropic's API.
  std::string anthropic_json() const;

 private:
  int status_;
  const char* code_;
  std::string param_;
};

/// An error that an upstream server has sent.
struct RemoteError {
  Error error;
  std::string code{};  ///< The server's own name for it, if it gave one.
};

/// `status` is 200 for an error inside a stream, and `body` may be anything. `censor` takes secrets
/// out of the server's message.
RemoteError read_error(long status, std::string_view body,
                       const std::function<std::string(std::string)>& censor);

}  // namespace drywood::openai
