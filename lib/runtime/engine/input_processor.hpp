// Checks a request and turns it into tokens.
#pragma once

#include <cstddef>
#include <mutex>
#include <optional>

#include "chat/chat_prompt.hpp"
#include "drywood/engine.hpp"
#include "scheduler/request_params.hpp"
#include "turn/turn_reader.hpp"

namespace drywood::engine {

/// Which messages of a chat did not fit its context.
struct DroppedTurns {
  std::size_t first = 0;  ///< The messages before this one always stay.
  /// Set when the request is prepared, which is before its reply has any text.
  std::size_t count = 0;
};

struct Submission {
  Request request{};
  /// If set, old turns may be left out of the messages to make room.
  std::shared_ptr<DroppedTurns> dropped{};
};

struct Prepared {
  scheduler::RequestParams params{};
  std::vector<std::string> stop{};  ///< The request's and the model's.
  bool continues_text = false;      ///< So a space at the start of the reply is part of it.
  /// Set for a turn that may have reasoning or calls. It has then taken the stop strings.
  std::unique_ptr<turn::TurnReader> reader{};
};

/// Whether the request has so much text, or schemas to compile, that others should not wait.
bool is_long(const Request& request) noexcept;

/// Safe to share between threads.
class InputProcessor {
 public:
  /// `budget_tokens` is the longest sequence that the whole pool of pages serves.
  InputProcessor(Model model, std::size_t context, std::size_t budget_tokens, bool merge) noexcept;

  Prepared prepare(Submission submission) const;
  /// Takes the request's own tokens, if it has any.
  ChatPrompt tokenize(Request& request) const;
  void check_text_size(std::size_t bytes) const;
  void check_prompt(std::span<const Token> prompt) const;

  const Model& model() const noexcept { return model_; }

 private:
  std::size_t messages_to_drop(const Request& request, std::size_t pinned) const;
  ChatPrompt encode(std::span<const Message> messages, const Request& request) const;
  void apply_model_limits(GenerateOptions& options, std::size_t prompt_size) const;
  void check_logit_options(const GenerateOptions& options) const;
  LogitOptions take_logit_options(GenerateOptions& options) const;
  std::shared_ptr<const std::vector<bool>> sequence_breakers() const;
  void check_ids(std::span<const Token> tokens, std::string_view field) const;

  Model model_;
  std::size_t context_;
  std::size_t budget_tokens_;
  bool merge_;
  mutable std::mutex mutex_;  // Guards the rest, which is made at its first use.
  mutable std::optional<ChatTemplate> template_;
  mutable std::shared_ptr<const std::vector<bool>> sequence_breakers_;
};

}  // namespace drywood::engine
