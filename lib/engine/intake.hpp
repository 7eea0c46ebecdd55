// Checks a request and turns it into tokens.
#pragma once

#include <cstddef>
#include <mutex>
#include <optional>

#include "drywood/engine.hpp"
#include "scheduler/work.hpp"

namespace drywood::engine {

struct Submission {
  Request request{};
  /// If set, whole turns after this many messages may be left out, the oldest first, to make room.
  std::optional<std::size_t> pinned_messages{};
};

struct Prepared {
  scheduler::Work work{};
  std::size_t dropped_messages = 0;
};

/// Whether the request has so much text that others should not wait while it is tokenized.
bool is_long(const Request& request) noexcept;

/// Safe to share between threads.
class Intake {
 public:
  /// `budget_tokens` is the longest sequence that the whole pool of pages serves.
  Intake(Model model, std::size_t context, std::size_t budget_tokens) noexcept;

  Prepared prepare(Submission submission) const;
  /// Takes the request's own tokens, if it has any.
  std::vector<Token> tokenize(Request& request) const;

  const Model& model() const noexcept { return model_; }

 private:
  std::size_t messages_to_drop(const Request& request, std::size_t pinned) const;
  std::vector<Token> encode(std::span<const Message> messages, const RenderOptions& options) const;
  void check_text_size(std::size_t bytes) const;
  void check_ids(std::span<const Token> tokens, std::string_view field) const;

  Model model_;
  std::size_t context_;
  std::size_t budget_tokens_;
  mutable std::mutex template_mutex_;
  mutable std::optional<ChatTemplate> template_;  // Parsed at its first use.
};

}  // namespace drywood::engine
