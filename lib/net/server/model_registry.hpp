// What the server knows about the models behind its router.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "drywood/embedder.hpp"
#include "drywood/router.hpp"
#include "server/upstreams.hpp"

namespace drywood::server {

/// What is kept of a model, whether or not it is loaded.
struct LocalModel {
  explicit LocalModel(const Model& model);

  Tokenizer tokenizer;
  std::optional<ChatTemplate> chat_template;
  std::size_t context;
  std::string tokenizer_info;  ///< The body of that path.
};

/// It has a local endpoint, upstream servers, or both.
struct ServedModel {
  std::optional<LocalModel> local;
  std::unique_ptr<Upstreams> upstreams;
};

/// An embedding model or a cross-encoder. It is not behind the router.
struct ServedEmbedder {
  std::string id;
  std::vector<std::string> aliases;
  Embedder embedder;
};

/// To a client it is one more model.
struct ServedAdapter {
  std::string base;  ///< The id of its model.
  Adapter adapter;
};

using Tokenizers = std::map<std::string, Tokenizer>;

struct ModelRegistry {
  std::map<std::string, ServedModel> models;      ///< By id.
  std::map<std::string, std::string> aliases;     ///< Other names, and their ids.
  std::map<std::string, ServedAdapter> adapters;  ///< By their own ids.
  std::vector<ServedEmbedder> embedders;
  std::string default_model;  ///< Empty if there are only embedders.
  std::string small_model;
  bool any_name = false;  ///< An unknown name stands for the default model.

  std::optional<std::string> find_id(const std::string& name) const;
  /// The id of the model that a client calls `name`, or for an adapter that of its base. Throws
  /// `ApiError` if there is none.
  std::string model_id(const std::string& name) const;
  const ServedEmbedder* find_embedder(const std::string& name) const;
  /// The same as `model_id`. The default is the first of its kind.
  const ServedEmbedder& embedder(const std::string& name, bool reranks) const;
  /// Those of the models that may answer, by id. Throws `ApiError`, naming `field`, unless the
  /// tokens of every endpoint can be spelled.
  Tokenizers require_tokenizers(const RouteOptions& route, const RouterStats& stats,
                                const char* field) const;
  /// Throws `ApiError` if a local model that may answer has no chat template. The router would
  /// count that against the model, and a few such requests would shut out everyone's.
  void require_templates(const RouteOptions& route) const;
  bool may_answer(const std::string& id, const RouteOptions& route) const;
};

}  // namespace drywood::server
