// Reads an upstream server's answer in OpenAI's shapes.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/clock.hpp"
#include "drywood/request.hpp"
#include "format/json.hpp"

namespace drywood::openai {

/// Puts a completion together from an upstream server's chunks. The request must outlive it.
class CompletionReader {
 public:
  explicit CompletionReader(const Request& request) noexcept : request_(request) {}

  /// Takes a chunk of a stream, or a whole response, and passes what is new on to the callbacks.
  void read(const Json& chunk);
  /// The server has said why the text ends.
  bool finished() const noexcept { return finish_.has_value(); }
  bool has_text() const noexcept {
    return !completion_.text.empty() || !completion_.reasoning.empty() || !calls_.empty();
  }
  /// The chunks begin again. The text so far must come again too, and is not passed on twice.
  void rewind() noexcept;

  /// Success requires `finished`.
  Completion end(Status status) noexcept;

 private:
  /// How far the chunks have come since they began.
  struct Position {
    std::size_t text = 0;
    std::size_t reasoning = 0;
    std::size_t calls = 0;      ///< Those that have been passed on, or found again.
    std::size_t arguments = 0;  ///< Of the last of them.
    std::size_t pieces = 0;
    /// The call that the chunks are in. It is passed on once its arguments begin, since its name
    /// may come in pieces too.
    std::optional<ToolCall> open{};
    std::size_t open_index = 0;
    bool open_begun = false;
  };

  void note_piece();
  void pass_on(ReplyEvent::Kind kind, std::string_view text) const;
  void read_message(const JsonField& message);
  void read_text(const std::string& piece);
  void read_call(const JsonField& delta, std::size_t place);
  void read_arguments(std::string_view piece);
  void end_call(bool cut);
  void read_logprobs(const JsonField& logprobs);
  void read_finish(const std::string& reason);
  void read_usage(const JsonField& usage);
  void read_details(const JsonField& details);
  void fill_tokens();

  const Request& request_;
  const Time start_ = steady_time();
  Completion completion_;
  std::vector<ToolCall> calls_;  // All that have begun. The completion has the whole ones.
  Position position_;
  std::optional<std::size_t> token_count_;
  std::optional<Finish> finish_;
  bool detailed_ = false;  // The server gave tokens and timings.
};

}  // namespace drywood::openai
