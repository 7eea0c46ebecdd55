// The log-probabilities of a reply: in OpenAI's two shapes, and by token id in drywood's own.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "drywood/request.hpp"
#include "format/json.hpp"

namespace drywood::openai {

/// Collects a reply's tokens, and writes them as a choice's `logprobs`, all at once or in parts.
class LogprobWriter {
 public:
  LogprobWriter(Tokenizer tokenizer, bool chat);

  /// `top` must stay valid until the next `take`.
  void add(TokenLogprob chosen, std::span<const TokenLogprob> top);
  /// For the first token of a prompt, which has no log-probability. Only raw text has one.
  void add_unscored(Token token);
  /// The tokens since the last call. `last` says that the reply ends with them.
  Json take(bool last);

 private:
  struct Entry {
    TokenLogprob chosen;
    std::span<const TokenLogprob> top;
    std::string text;  ///< What the token completes, so that the texts add up to valid UTF-8.
    bool scored = true;
  };

  std::string spelling(Token token) const;
  Json describe(TokenLogprob token, std::string_view text) const;
  Json as_chat(const std::vector<Entry>& entries) const;
  Json as_text(const std::vector<Entry>& entries);

  Tokenizer tokenizer_;
  TextDecoder decoder_;
  bool chat_;
  std::vector<Entry> entries_;
  std::size_t characters_ = 0;
};

/// A list of `{"token": id, "logprob": x}`, or a list of such lists.
Json write_logprobs(const std::vector<TokenLogprob>& tokens);
Json write_logprobs(const std::vector<std::vector<TokenLogprob>>& lists);

}  // namespace drywood::openai
