// GET requests to the hub, with redirects and retries.
#pragma once

#include "base/reporter.hpp"
#include "http/transport.hpp"

namespace drywood::hub {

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

class Downloader {
 public:
  /// `token` goes only to the scheme, host and port of `endpoint`. `reporter` must outlive this.
  Downloader(const std::string& endpoint, std::string token, const Reporter& reporter);

  /// Retries failures that may be temporary, going on from where the body broke off, and throws
  /// `unavailable` if they last. Any other status is returned.
  http::ResponseHead get(const std::string& url, HttpSink& sink);

  /// The endpoint's host and port, for messages.
  std::string host() const;
  bool has_token() const { return !token_.empty(); }

 private:
  http::Outcome get_once(const std::string& url, HttpSink& sink);
  http::Outcome follow(std::string url, HttpSink& sink);

  std::string origin_;  ///< Such as "https://huggingface.co/".
  std::string token_;
  const Reporter& reporter_;
  http::Transport transport_;
  bool reached_ = false;  ///< Some request has had an answer.
};

inline bool has_content(const http::ResponseHead& head) {
  return head.status == 200 || head.status == 206;
}

}  // namespace drywood::hub
