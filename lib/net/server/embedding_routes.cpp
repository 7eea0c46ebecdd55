#include "server/embedding_routes.hpp"

#include "base/tenant.hpp"
#include "protocols/embeddings.hpp"
#include "server/request_body.hpp"

namespace drywood::server {

/// Counts a request against its key while it lives.
class EmbeddingRoutes::Admission {
 public:
  Admission(EmbeddingRoutes& routes, Connection& connection)
      : routes_(routes), key_(tenant_group(connection.tenant())) {
    if (!connection.pin()) throw ApiError(429, "busy", "too many clients wait for answers");
    const std::lock_guard lock(routes_.mutex_);
    std::size_t& count = routes_.unfinished_[key_];
    if (count == routes_.requests_per_key_) {
      throw ApiError(429, "busy",
                     "too many of your requests are unfinished. Try again when some have ended");
    }
    ++count;
  }
  Admission(const Admission&) = delete;
  Admission& operator=(const Admission&) = delete;
  ~Admission() {
    const std::lock_guard lock(routes_.mutex_);
    --routes_.unfinished_.find(key_)->second;
  }

 private:
  EmbeddingRoutes& routes_;
  std::string key_;
};

EmbeddingRoutes::EmbeddingRoutes(const ServerOptions& options, const ModelRegistry& models,
                                 Metrics& metrics, std::size_t keys)
    : options_(options),
      models_(models),
      metrics_(metrics),
      requests_per_key_(
          std::max<std::size_t>(options.max_requests / std::max<std::size_t>(keys, 1), 1)) {}

bool EmbeddingRoutes::serves(std::string_view route) noexcept {
  return route == "embeddings" || route == "rerank" || route == "v2/rerank";
}

HttpResponse EmbeddingRoutes::answer(std::string_view route, const std::function<Json()>& parse,
                                     Connection& connection, BodyBudget::Charge& charge) {
  const bool reranks = route != "embeddings";
  const ServedEmbedder* served = nullptr;
  openai::EmbeddingRequest wanted;
  openai::RerankRequest pairs;
  with_api_errors([&] {
    const Json body = parse();
    const JsonField field = JsonField::of_message(body, "request");
    field.object();
    served = &models_.embedder(field["model"].string_or(""), reranks);
    if (reranks) pairs = openai::read_rerank_request(field);
    if (!reranks) wanted = openai::read_embedding_request(field);
  });
  const Embedder& embedder = served->embedder;
  const std::size_t count =
      pairs.documents.size() + wanted.texts.size() + wanted.token_lists.size();
  // Short texts have vectors far larger than themselves. A value is held as a float and as text.
  charge.cover(count * embedder.info().dimensions * (wanted.base64 ? 10 : 17));
  const Admission admission(*this, connection);

  const Time begun = steady_time();
  wanted.options.progress =
      pairs.options.progress = [&](const Progress&) { return !connection.peer_left(); };
  const auto counted = [&](auto result) {
    if (!result) {
      Error error = result.error();
      if (options_.reword && error.code != ErrorCode::invalid_argument)
        error.message = options_.reword(error.message);
      if (error.message.starts_with("prompt:")) error.message.replace(0, 6, "input_type");
      throw ApiError::from(error);
    }
    metrics_.count_embedding(served->id, count, result->tokens,
                             Milliseconds(steady_time() - begun));
    return *std::move(result);
  };
  if (reranks) {
    const Ranking ranking = counted(embedder.rerank(pairs.query, pairs.documents, pairs.options));
    return {.body = openai::write_ranking(served->id, pairs, ranking).dump_strict()};
  }
  const Embeddings vectors =
      counted(wanted.texts.empty() ? embedder.embed(wanted.token_lists, wanted.options)
                                   : embedder.embed(wanted.texts, wanted.options));
  return {.body = openai::write_embeddings(served->id, vectors, wanted.base64)};
}

Json describe_embedder(const ServedEmbedder& served, std::int64_t created) {
  const EmbedderInfo& info = served.embedder.info();
  return Json::Object{{"id", served.id},
                      {"object", "model"},
                      {"created", created},
                      {"owned_by", "drywood"},
                      {"task", info.reranks ? "rerank" : "embed"},
                      {"dimensions", info.dimensions},
                      {"max_model_len", info.max_tokens},
                      {"fingerprint", served.embedder.model().info().fingerprint}};
}

}  // namespace drywood::server
