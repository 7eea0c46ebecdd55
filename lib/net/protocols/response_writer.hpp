// Writes a response from the events of its replies, in the shapes of one API.
#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "protocols/errors.hpp"
#include "protocols/events.hpp"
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

/// A response's `drywood` member.
Json response_details(const ResponseOptions& options, const Completion& completion);

/// The replies to one request, in the order of their choices. None is null.
using Choices = std::span<const Completion* const>;
using Events = std::deque<Event>;

struct ResponseHeader {
  const ResponseOptions& options;
  std::string id{};
  std::int64_t created = 0;
  std::string model{};
  std::optional<Tokenizer> tokenizer{};  ///< The model's, for `logprobs` and `echo`.
};

/// It writes either the whole response or one stream. The same calls always give the same bytes,
/// so a stream can be resumed.
class ResponseWriter {
 public:
  virtual ~ResponseWriter() = default;

  virtual std::string whole(Choices choices) = 0;

  // These append a stream's events. The choices come one after another.
  virtual void begin_choice(std::size_t index, Events& out) = 0;
  /// The event's views must stay valid until the stream ends.
  virtual void add(const ReplyEvent& event, Events& out) = 0;
  virtual void end_choice(const Completion& completion, Events& out) = 0;
  virtual void end(Choices /*choices*/, Events& /*out*/) {}

  /// The last event of a stream that has failed.
  virtual Event failure(const ApiError& error) = 0;
};

/// The header's options must outlive the writer.
std::unique_ptr<ResponseWriter> make_response_writer(ResponseHeader header);

}  // namespace drywood::openai
