// Completions and models, in OpenAI's shapes.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>

#include "drywood/router.hpp"
#include "json.hpp"
#include "query.hpp"

namespace drywood::cli {

/// Words one answer. The same arguments always give the same bytes.
struct Wording {
  Form form{};
  std::string id{};
  std::int64_t created = 0;
  std::string model{};
  std::optional<Tokenizer> tokenizer{};  ///< The model's, for `form.logprobs`.

  std::string whole(const Completion& completion) const;

  std::string role_chunk() const;
  std::string text_chunk(std::string_view text) const;
  std::string finish_chunk(const Completion& completion) const;
  std::string usage_chunk(const Completion& completion) const;
};

Record model_record(const ModelStatus& model, std::int64_t created,
                    std::chrono::milliseconds heartbeat);

}  // namespace drywood::cli
