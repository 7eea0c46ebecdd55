// Completions and their chunks in OpenAI's shapes, in both directions.
#pragma once

#include <optional>
#include <string>

#include "protocols/logprobs.hpp"
#include "protocols/requests.hpp"

namespace drywood::openai {

inline constexpr std::pair<const char*, Milliseconds Timings::*> phases[]{
    {"queue", &Timings::queue},
    {"io", &Timings::io},
    {"prefill", &Timings::prefill},
    {"decode", &Timings::decode}};

const char* finish_name(Finish finish);

/// Appends what the command's results and the server's `drywood` member both tell of a reply.
Json with_details(Json object, const Completion& completion);

/// Appends those of `top_logprobs`, `prompt_logprobs` and `prompt_top_logprobs` that it has, by id.
Json with_token_scores(Json object, const Completion& completion);

/// The replies to one request, in the order of their choices. None is null.
using Choices = std::span<const Completion* const>;

/// Writes one response. The same members always give the same bytes, so a stream can be resumed.
struct CompletionWriter {
  ResponseOptions options{};
  std::string id{};
  std::int64_t created = 0;
  std::string model{};
  std::optional<Tokenizer> tokenizer{};  ///< The model's, for `options.logprobs`.

  std::string whole(Choices choices) const;

  std::string role_chunk(std::size_t index) const;
  std::string text_chunk(std::size_t index, std::string_view text, Json logprobs) const;
  std::string finish_chunk(std::size_t index, const Completion& completion, Json logprobs) const;
  std::string usage_chunk(Choices choices) const;
};

/// Puts a completion together from an upstream server's chunks. The request must outlive it.
class CompletionReader {
 public:
  explicit CompletionReader(const Request& request) noexcept : request_(request) {}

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
  const Time start_ = steady_time();
  Completion completion_;
  std::size_t received_ = 0;  // Bytes of text since the chunks began.
  std::size_t pieces_ = 0;
  std::optional<std::size_t> token_count_;
  std::optional<Finish> finish_;
  bool detailed_ = false;  // The server gave tokens and timings.
};

}  // namespace drywood::openai
