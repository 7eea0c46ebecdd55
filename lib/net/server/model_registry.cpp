#include "server/model_registry.hpp"

#include "server/http_session.hpp"

namespace drywood::server {

std::optional<std::string> ModelRegistry::find_id(const std::string& name) const {
  if (models.contains(name)) return name;
  const auto alias = aliases.find(name);
  return alias == aliases.end() ? std::nullopt : std::optional(alias->second);
}

std::string ModelRegistry::model_id(const std::string& name) const {
  if (name.empty()) return default_model;
  if (auto id = find_id(name)) return *std::move(id);
  std::string ids;
  for (const auto& [id, served] : models) ids += (ids.empty() ? "" : ", ") + id;
  throw ApiError(404, "model_not_found",
                 format_text("there is no model \"{:.200}\"; the models are {}", name, ids),
                 "model");
}

bool ModelRegistry::may_answer(const std::string& id, const RouteOptions& route) const {
  const RequestClass kind = small_model.empty() ? RequestClass::core : route.request_class;
  return (id == route.model && kind != RequestClass::non_core) ||
         (id == small_model && kind != RequestClass::core);
}

void ModelRegistry::require_templates(const RouteOptions& route) const {
  for (const auto& [id, served] : models) {
    if (!served.lacks_template || !may_answer(id, route)) continue;
    throw ApiError(400, "unsupported",
                   format_text("request: messages: \"{}\" has no usable chat template. Send a "
                               "prompt to /v1/completions",
                               id),
                   "messages");
  }
}

void ModelRegistry::require_tokenizers(const RouteOptions& route, const RouterStats& stats) const {
  for (const ModelStatus& model : stats.models) {
    if (!may_answer(model.name, route)) continue;
    const ServedModel& served = models.at(model.name);
    if (served.tokenizer && (!served.remote || !model.info.fingerprint.empty())) continue;
    throw ApiError(400, "unsupported",
                   format_text("request: logprobs: this gateway cannot spell the tokens of \"{}\". "
                               "Ask for return_tokens instead",
                               model.name),
                   "logprobs");
  }
}

std::optional<Tokenizer> ModelRegistry::tokenizer(const std::string& model) const {
  const auto served = models.find(model);
  return served == models.end() ? std::nullopt : served->second.tokenizer;
}

}  // namespace drywood::server
