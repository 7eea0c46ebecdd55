// What the server knows about the models behind its router.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "drywood/router.hpp"

namespace drywood::server {

struct ServedModel {
  std::optional<Tokenizer> tokenizer;  ///< If it has a local endpoint.
  bool remote = false;
  bool lacks_template = false;
};

struct ModelRegistry {
  std::map<std::string, ServedModel> models;   ///< By id.
  std::map<std::string, std::string> aliases;  ///< Other names, and their ids.
  std::string default_model;
  std::string small_model;

  std::optional<std::string> find_id(const std::string& name) const;
  /// The id of the model that a client calls `name`. Throws `ApiError` if there is none.
  std::string model_id(const std::string& name) const;
  /// Throws `ApiError` unless the tokens of every endpoint that may answer can be spelled.
  void require_tokenizers(const RouteOptions& route, const RouterStats& stats) const;
  /// Throws `ApiError` if a local model that may answer has no chat template. The router would
  /// count that against the model, and a few such requests would shut out everyone's.
  void require_templates(const RouteOptions& route) const;
  std::optional<Tokenizer> tokenizer(const std::string& model) const;
  bool may_answer(const std::string& id, const RouteOptions& route) const;
};

}  // namespace drywood::server
