// OpenAI's requests for embeddings, and the requests to rerank of Cohere and Jina.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "drywood/embedder.hpp"
#include "format/json.hpp"

namespace drywood::openai {

/// OpenAI's limit.
constexpr std::size_t max_embedding_inputs = 2048;

struct EmbeddingRequest {
  std::vector<std::string> texts;
  std::vector<std::vector<Token>> token_lists;  ///< In place of the texts.
  EmbedOptions options;
  bool base64 = false;
};

struct RerankRequest {
  std::string query;
  std::vector<std::string> documents;
  RerankOptions options;
  std::size_t top_n = 0;
  bool return_documents = false;
};

// These two throw as `JsonField` does.
EmbeddingRequest read_embedding_request(const JsonField& body,
                                        std::size_t max_inputs = max_embedding_inputs);
RerankRequest read_rerank_request(const JsonField& body,
                                  std::size_t max_inputs = max_embedding_inputs);

std::string write_embeddings(const std::string& model, const Embeddings& vectors, bool base64);
Json write_ranking(const std::string& model, const RerankRequest& request, const Ranking& ranking);

/// Each with the fewest digits that read back to the same float. A whole number keeps its ".0".
std::string join_floats(std::span<const float> values, std::string_view separator);

}  // namespace drywood::openai
