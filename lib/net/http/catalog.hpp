// What a server says of its models, and so what kind of server it is.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "http/client.hpp"

namespace drywood::http {

enum class Dialect { openai, llama_cpp, drywood, vllm };

/// The fields that hold a chat's limit for a server of unknown kind. Some obey only `max_tokens`,
/// and OpenAI's newer models refuse it, so a server gets both until it objects to one.
enum class LimitFields { both, max_tokens, max_completion_tokens };

struct Offer {
  std::string model{};
  Dialect dialect = Dialect::openai;
  bool available = true;
  EndpointInfo info{};
  std::optional<Clock::duration> heartbeat{};  ///< The longest that its streams are silent.
  LimitFields limit_fields = LimitFields::both;
};

std::vector<Offer> fetch_offers(Client& client, const std::stop_token& cancel);

/// The health check. Throws `unavailable` if the server cannot answer for `model` now.
Offer fetch_offer(Client& client, const std::string& model, const std::stop_token& cancel);

}  // namespace drywood::http
