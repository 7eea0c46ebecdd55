// What a gateway asks of a model's servers beside replies, which go through the router.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "http/client.hpp"
#include "server/http_session.hpp"

namespace drywood::server {

/// Safe to share between threads, once all servers have been added. Failures are `ApiError`s.
class Upstreams {
 public:
  void add(std::string_view url, const HttpOptions& options);

  /// Sends a request to the first server that can be reached, as one for the model `id`.
  HttpResponse relay(std::string_view path, const std::string& id, const Json& body) const;

  /// A drywood server's tokenizer. It is fetched once for each fingerprint of the model.
  Tokenizer tokenizer(const std::string& id, const std::string& fingerprint);

 private:
  std::vector<std::unique_ptr<http::Client>> clients_;
  std::mutex mutex_;
  std::string fingerprint_;
  std::optional<Tokenizer> tokenizer_;
};

}  // namespace drywood::server
