// /v1/embeddings and /v1/rerank.
#pragma once

#include "server/http_session.hpp"
#include "server/metrics.hpp"
#include "server/model_registry.hpp"

namespace drywood::server {

/// A request runs on its connection's thread, and ends if its client leaves. Safe to share between
/// threads. The arguments must outlive it.
class EmbeddingRoutes {
 public:
  /// Each of the `keys` gets an equal share of the requests that may run or wait.
  EmbeddingRoutes(const ServerOptions& options, const ModelRegistry& models, Metrics& metrics,
                  std::size_t keys);

  static bool serves(std::string_view route) noexcept;
  /// `parse` gives the body, whose tree is dropped before the work, and `charge` is that of its
  /// text. Throws `ApiError`.
  HttpResponse answer(std::string_view route, const std::function<Json()>& parse,
                      Connection& connection, BodyBudget::Charge& charge);

 private:
  class Admission;

  const ServerOptions& options_;
  const ModelRegistry& models_;
  Metrics& metrics_;
  std::size_t requests_per_key_;
  std::mutex mutex_;
  std::map<std::string, std::size_t> unfinished_;  ///< By API key.
};

/// An entry of /v1/models.
Json describe_embedder(const ServedEmbedder& served, std::int64_t created);

}  // namespace drywood::server
