// An entry of /v1/models, in both directions. It also tells what kind of server there is.
#pragma once

#include <optional>
#include <string>

#include "base/clock.hpp"
#include "drywood/router.hpp"
#include "format/json.hpp"

namespace drywood::openai {

enum class Dialect { openai, llama_cpp, drywood, vllm };

/// The fields that hold a chat's limit for a server of unknown kind. Some obey only `max_tokens`,
/// and OpenAI's newer models refuse it, so a server gets both until it objects to one.
enum class LimitFields { both, max_tokens, max_completion_tokens };

struct RemoteModel {
  std::string id{};
  Dialect dialect = Dialect::openai;
  bool available = true;
  EndpointInfo info{};
  std::optional<Time> heartbeat{};  ///< The longest that its streams are silent.
  LimitFields limit_fields = LimitFields::both;
  bool generates = true;  ///< False for one of our embedding models or cross-encoders.
};

Json write_model(const ModelStatus& model, std::int64_t created, Time heartbeat);
RemoteModel read_model(const JsonField& entry);

}  // namespace drywood::openai
