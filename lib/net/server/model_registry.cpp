#include "server/model_registry.hpp"

#include <algorithm>

#include "server/http_session.hpp"

namespace drywood::server {

LocalModel::LocalModel(const Model& model)
    : tokenizer(model.tokenizer()), context(model.info().context) {
  if (const auto found = model.chat_template()) chat_template = *found;
  const auto or_null = [](std::string_view text) { return text.empty() ? Json() : Json(text); };
  Json info;
  for (const char* name : {"bos_token", "eos_token", "pad_token", "unk_token"}) {
    info.add(name, or_null(model.special_token(name)));
  }
  tokenizer_info = info.add("chat_template", or_null(model.chat_template_source())).dump_strict();
}

std::optional<std::string> ModelRegistry::find_id(const std::string& name) const {
  if (models.contains(name)) return name;
  const auto alias = aliases.find(name);
  return alias == aliases.end() ? std::nullopt : std::optional(alias->second);
}

std::string ModelRegistry::model_id(const std::string& name) const {
  if (const auto found = adapters.find(name); found != adapters.end()) return found->second.base;
  if (auto id = name.empty() ? std::nullopt : find_id(name)) return *std::move(id);
  if (default_model.empty() || find_embedder(name) != nullptr) {
    throw ApiError(400, "unsupported",
                   "request: model: this path needs a language model. An embedding model answers "
                   "/v1/embeddings, and a cross-encoder /v1/rerank",
                   "model");
  }
  if (name.empty() || any_name) return default_model;
  std::string ids;
  for (const auto& [id, served] : models) ids += (ids.empty() ? "" : ", ") + id;
  for (const auto& [id, served] : adapters) ids += ", " + id;
  throw ApiError(404, "model_not_found",
                 format_text("there is no model \"{:.200}\"; the models are {}. With "
                             "--any-model, every name reaches the default one",
                             name, ids),
                 "model");
}

const ServedEmbedder* ModelRegistry::find_embedder(const std::string& name) const {
  const ServedEmbedder* aliased = nullptr;
  for (const ServedEmbedder& served : embedders) {
    if (served.id == name) return &served;
    if (!name.empty() && std::ranges::count(served.aliases, name) != 0) aliased = &served;
  }
  return aliased;
}

const ServedEmbedder& ModelRegistry::embedder(const std::string& name, bool reranks) const {
  const ServedEmbedder* named = find_embedder(name);
  if (named != nullptr && named->embedder.info().reranks == reranks) return *named;
  std::string ids;
  for (const ServedEmbedder& served : embedders) {
    if (served.embedder.info().reranks != reranks) continue;
    if (name.empty() || any_name) return served;
    ids += (ids.empty() ? "" : ", ") + served.id;
  }
  throw ApiError(404, "model_not_found",
                 format_text("there is no {}{}; {}", reranks ? "cross-encoder" : "embedding model",
                             name.empty() ? "" : format_text(" \"{:.200}\"", name),
                             ids.empty() ? "start the server with one" : "there is " + ids),
                 "model");
}

bool ModelRegistry::may_answer(const std::string& id, const RouteOptions& route) const {
  const RequestClass kind = small_model.empty() ? RequestClass::core : route.request_class;
  return (id == route.model && kind != RequestClass::non_core) ||
         (id == small_model && kind != RequestClass::core);
}

void ModelRegistry::require_templates(const RouteOptions& route) const {
  for (const auto& [id, served] : models) {
    if (!served.local || served.local->chat_template || !may_answer(id, route)) continue;
    throw ApiError(400, "unsupported",
                   format_text("request: messages: \"{}\" has no usable chat template. Send a "
                               "prompt to /v1/completions",
                               id),
                   "messages");
  }
}

// Endpoints that agree in a fingerprint are drywood's, and have one tokenizer.
Tokenizers ModelRegistry::require_tokenizers(const RouteOptions& route, const RouterStats& stats,
                                             const char* field) const {
  Tokenizers found;
  for (const ModelStatus& model : stats.models) {
    if (!may_answer(model.name, route)) continue;
    const ServedModel& served = models.at(model.name);
    if (served.upstreams && model.info.fingerprint.empty()) {
      throw ApiError(400, "unsupported",
                     format_text("request: {}: this gateway cannot spell the tokens of \"{}\". "
                                 "Ask for return_tokens instead",
                                 field, model.name),
                     field);
    }
    found.emplace(model.name,
                  served.local ? served.local->tokenizer
                               : served.upstreams->tokenizer(model.name, model.info.fingerprint));
  }
  return found;
}

}  // namespace drywood::server
