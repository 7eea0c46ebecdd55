// Puts a completion together from a server's chunks.
#pragma once

#include <optional>
#include <string>

#include "format/json.hpp"
#include "http/client.hpp"

namespace drywood::http {

/// The request must outlive it.
class Answer {
 public:
  explicit Answer(const Request& request) noexcept : request_(request) {}

  /// Takes a chunk of a stream, or a whole response, and passes its text on to `on_text`.
  void read(const Json& chunk);
  /// The server has said why the text ends.
  bool finished() const noexcept { return finish_.has_value(); }
  bool has_text() const noexcept { return !completion_.text.empty(); }
  /// The chunks begin again. The text so far must come again too, and is not passed on twice.
  void rewind() noexcept;

  /// Success requires `finished`.
  Completion end(Status status) noexcept;

 private:
  void read_text(const std::string& piece);
  void read_logprobs(const JsonField& logprobs);
  void read_finish(const std::string& reason);
  void read_usage(const JsonField& usage);
  void read_details(const JsonField& details);
  void fill_tokens();

  const Request& request_;
  const Clock::time_point start_ = Clock::now();
  Completion completion_;
  std::size_t received_ = 0;  // Bytes of text since the chunks began.
  std::size_t pieces_ = 0;
  std::optional<std::size_t> token_count_;
  std::optional<Finish> finish_;
  bool detailed_ = false;  // The server gave tokens and timings.
};

}  // namespace drywood::http
