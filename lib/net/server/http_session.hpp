// Requests and responses. Only http_session.cpp sees cpp-httplib, and how its versions differ.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "protocols/errors.hpp"
#include "server/connection.hpp"

namespace drywood::server {

using openai::ApiError;

struct HttpRequest {
  Connection& connection;
  std::string method;  ///< HEAD shows as GET.
  std::string path;
  std::function<std::optional<std::string>(const char* name)> header;
  /// Reads the body, once, and charges its bytes as they come. Throws `ApiError` past the limits.
  std::function<std::string(BodyBudget::Charge&)> read_body;
};

struct HttpResponse {
  int status = 200;
  std::string body{};
  std::string type = "application/json";
  std::vector<std::pair<std::string, std::string>> headers{};
  /// In place of `body`: waits for each part of a stream. An empty one is the end.
  std::function<std::string()> next_part{};
  std::string problem{};  ///< For the log: why the request was rejected, if it was.
};

HttpResponse error_response(const ApiError& error);

struct HttpHandlers {
  /// It throws only if memory runs out.
  std::function<HttpResponse(const HttpRequest&)> respond;
  /// Sees the status of every response, also to requests too malformed for `respond`.
  std::function<void(int)> count;
  /// Takes a line for each request that is rejected.
  std::function<void(std::string_view)> log;
};

/// Answers a connection's requests until it ends.
void run_session(Connection& connection, std::size_t max_body, const HttpHandlers& handlers);

}  // namespace drywood::server
