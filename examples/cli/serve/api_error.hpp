// Failures, in OpenAI's shape.
#pragma once

#include <stdexcept>
#include <string>

#include "drywood/result.hpp"
#include "exchange.hpp"

namespace drywood::cli {

class ApiError : public std::runtime_error {
 public:
  /// `code` is a literal. `field` is the member of the request that is at fault, if one is.
  ApiError(int status, const char* code, const std::string& message, std::string field = {})
      : std::runtime_error(message), status_(status), code_(code), field_(std::move(field)) {}
  static ApiError from(const Error& error);

  std::string json() const;
  HttpResponse response() const;

 private:
  int status_;
  const char* code_;
  std::string field_;
};

}  // namespace drywood::cli
