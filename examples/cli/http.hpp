// GET requests over libcurl, with redirects and retries.
#pragma once

#include <curl/curl.h>

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "failure.hpp"

namespace drywood::cli {

/// The server could not be reached, or kept failing.
struct Unreachable : Failure {
  using Failure::Failure;
};

/// Takes the body of a successful response. An exception from it ends the request.
class HttpSink {
 public:
  virtual ~HttpSink() = default;
  /// The bytes held so far. A request asks only for the rest.
  virtual std::uint64_t size() const = 0;
  /// The server is sending the body from its start.
  virtual void clear() = 0;
  virtual void append(std::string_view bytes) = 0;
};

struct ResponseHead {
  long status = 0;
  std::map<std::string, std::string> headers;  ///< Names are in lower case.

  bool ok() const { return status == 200 || status == 206; }
  std::string header(const std::string& name) const;
};

class HttpClient {
 public:
  /// `token` goes only to the scheme, host and port of `endpoint`.
  HttpClient(const std::string& endpoint, std::string token, long timeout_seconds);

  /// Retries what may pass, going on from where the body broke off. A refusal is returned.
  ResponseHead get(const std::string& url, HttpSink& sink);

  /// The endpoint's host and port, for messages.
  std::string host() const;
  bool has_token() const { return !token_.empty(); }

 private:
  struct Transfer;

  void request(const std::string& url, Transfer& transfer);
  Transfer follow(std::string url, HttpSink& sink);

  std::unique_ptr<CURL, void (*)(CURL*)> curl_;
  std::string origin_;  ///< Such as "https://huggingface.co/".
  std::string token_;
  bool reached_ = false;  ///< Some request has had an answer.
};

}  // namespace drywood::cli
