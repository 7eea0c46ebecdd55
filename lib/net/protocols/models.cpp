#include "protocols/models.hpp"

#include <algorithm>
#include <cmath>

namespace drywood::openai {
namespace {

constexpr int protocol_version = 1;

constexpr std::pair<const char*, std::size_t EndpointInfo::*> model_counts[]{
    {"context", &EndpointInfo::context},
    {"running", &EndpointInfo::running},
    {"queued", &EndpointInfo::queued},
    {"max_running", &EndpointInfo::max_running},
    {"cache_tokens", &EndpointInfo::cache_tokens}};

std::size_t count_in(const JsonField& field) {
  return field ? field.integer(0, SIZE_MAX >> 11) : 0;
}

}  // namespace

Json write_model(const ModelStatus& model, std::int64_t created, Time heartbeat) {
  const EndpointInfo& info = model.info;
  Json own = Json::Object{{"protocol", protocol_version}, {"heartbeat_ms", std::llround(heartbeat)},
                          {"available", model.available}, {"fingerprint", info.fingerprint},
                          {"settings", info.settings},    {"greedy", info.greedy}};
  for (const auto& [name, count] : model_counts) own.add(name, info.*count);
  return Json::Object{{"id", model.name},
                      {"object", "model"},
                      {"created", created},
                      {"owned_by", "drywood"},
                      {"drywood", own.add("heat", info.heat)}};
}

RemoteModel read_model(const JsonField& entry) {
  RemoteModel model{.id = entry["id"].string()};
  const JsonField own = entry["drywood"];
  // A server with a later protocol is treated as OpenAI's, which every drywood server also speaks.
  if (own["protocol"].number_or(0) != protocol_version) {
    const std::string owner = entry["owned_by"].string_or("");
    if (owner == "drywood") model.generates = entry["task"].string_or("generate") == "generate";
    if (owner == "vllm") model.dialect = Dialect::vllm;
    if (owner == "llamacpp") model.dialect = Dialect::llama_cpp;
    if (owner != "llamacpp") model.info.context = count_in(entry["max_model_len"]);
    return model;
  }
  model.dialect = Dialect::drywood;
  model.available = own["available"].boolean_or(true);
  model.info = {.fingerprint = own["fingerprint"].string_or(""),
                .settings = own["settings"].string_or(""),
                .greedy = own["greedy"].boolean_or(false),
                .heat = std::clamp(own["heat"].number_or(0), 0.0, 1.0)};
  for (const auto& [name, count] : model_counts) model.info.*count = count_in(own[name]);
  if (own["heartbeat_ms"]) model.heartbeat = std::clamp(own["heartbeat_ms"].number(), 0.0, 1e9);
  return model;
}

}  // namespace drywood::openai
