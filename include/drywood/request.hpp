// What a host asks a model for, and how the answer comes back.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <iterator>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "drywood/adapter.hpp"
#include "drywood/chat_template.hpp"
#include "drywood/constraint.hpp"
#include "drywood/host.hpp"
#include "drywood/model.hpp"
#include "drywood/result.hpp"
#include "drywood/sampler.hpp"
#include "drywood/tools.hpp"

namespace drywood {

namespace detail {
struct ReplyImpl;
}

enum class Finish {
  /// At a stop token or a stop string. Only such a reply satisfies its constraint, or else has
  /// tool calls in place of text.
  stop,
  length,      ///< At `max_tokens`, or at the end of the context.
  cancelled,   ///< The host asked to stop.
  error,       ///< See `Completion::status`.
  repetition,  ///< The reply was stuck in a cycle. See `GenerateOptions::stop_on_repetition`.
};

struct Timings {
  Milliseconds queue{};  ///< Tokenizing, and waiting for a turn or for memory.
  Milliseconds io{};     ///< Waiting for pages from outside the engine.
  Milliseconds prefill{};
  Milliseconds decode{};
  Milliseconds first_token{};  ///< From submission.
};

/// Why a router gave a request to the model that answered. Later releases may append reasons.
enum class RouteReason {
  requested,       ///< It is the one that was asked for.
  non_core,        ///< The small model, by the request's class.
  confident,       ///< The small model, whose answer was kept.
  low_confidence,  ///< The large model, since the small one was unsure.
  rejected,        ///< The large model, since the host's check refused the small one's answer.
  small_failed,    ///< The large model, since the small one gave no answer.
  large_failed,    ///< The small model, though it was unsure, since the large one gave no answer.
};

/// The enumerator's name, such as "low_confidence".
std::string_view to_string(RouteReason reason) noexcept;

/// Who answered a request that a `Router` took, and why. An engine's own replies leave it empty.
struct Route {
  std::string model{};
  std::string endpoint{};  ///< The last one that the text came from, or that was tried.
  RouteReason reason = RouteReason::requested;
  std::optional<double> confidence{};  ///< Of the small model's answer, from 0 to 1, if judged.
  std::size_t attempts = 0;            ///< Endpoints that the request was sent to.
  bool merged = false;                 ///< It shares the answer to an earlier request.
};

/// A token and its log-probability, from the raw logits.
struct TokenLogprob {
  Token token = 0;
  float logprob = 0;

  bool operator==(const TokenLogprob&) const = default;
};

/// How a request ended, with all that it produced until then.
struct Completion {
  Status status{};  ///< An error if `finish` is `cancelled` or `error`.
  Finish finish = Finish::error;
  std::string text{};             ///< The answer: valid UTF-8, without the stop string.
  std::vector<Token> tokens{};    ///< Without the stop token.
  std::vector<float> logprobs{};  ///< If asked for: one for each token, from the raw logits.
  std::size_t prompt_tokens = 0;
  std::size_t cached_tokens = 0;  ///< Of the prompt, those that were not computed for this request.
  std::uint64_t logits_hash = 0;  ///< Of the logits at the last position computed.
  std::uint64_t seed = 0;         ///< The one used, to repeat an unseeded request.
  Timings timings{};
  std::size_t drafted_tokens = 0;   ///< Guesses that were checked, up to the last of `tokens`.
  std::size_t accepted_tokens = 0;  ///< Of `tokens`, those that were guessed and so took no step.
  Route route{};
  /// If asked for: for each of `tokens`, the likeliest ones in its place, the best first.
  std::vector<std::vector<TokenLogprob>> top_logprobs{};
  /// If asked for: the prompt's last tokens, each with its log-probability after those before it.
  std::vector<TokenLogprob> prompt_logprobs{};
  std::vector<std::vector<TokenLogprob>> prompt_top_logprobs{};  ///< For each of those.
  std::string reasoning{};  ///< What a reasoning model wrote before its answer to `messages`.
  std::size_t reasoning_tokens = 0;    ///< How many of `tokens` that took.
  std::vector<ToolCall> tool_calls{};  ///< Only whole ones: a call that was cut short is left out.
  std::string stop_string{};           ///< The one that ended the text, if it is known.
};

/// One entry of a reply's log. Later releases may append kinds, which a host should pass over.
struct ReplyEvent {
  enum class Kind {
    text,
    token,  ///< It comes before the text that it completes; from a remote endpoint, after all text.
    end,    ///< The last one. `Reply::wait` says how the reply ended.
    reasoning,
    tool_call,       ///< A call begins. Its events are not mixed with another call's.
    tool_arguments,  ///< `text` is a piece of the call's arguments.
    tool_call_end,   ///< `text` is all of them. A call that is cut short has no such event.
  };

  Kind kind = Kind::end;
  std::string_view text{};  ///< Valid UTF-8. All views here are valid while the reply lives.
  Token token = 0;
  float logprob = 0;                             ///< Of `token`, if asked for.
  std::span<const TokenLogprob> top_logprobs{};  ///< Likewise.
  std::size_t call = 0;  ///< For the events of a call: how many calls came before it.
  std::string_view call_id{};
  std::string_view tool_name{};
};

/// The most bytes that a request's stop strings, of which there may be 1,024, may have in all.
inline constexpr std::size_t max_stop_bytes = 16384;

/// The most that `GenerateOptions::top_logprobs` may be.
inline constexpr std::size_t max_top_logprobs = 20;

struct LogitBias {
  Token token = 0;
  float bias = 0;  ///< It is added to the token's logit. Minus infinity rules the token out.
};

struct GenerateOptions {
  /// By default the model's own limit, if it has one, and else until the context is full.
  std::optional<std::size_t> max_tokens{};
  SamplingOptions sampling{};
  /// The text ends before the first of these. One may spell a control token. They are not sought
  /// in reasoning or in calls.
  std::vector<std::string> stop{};
  std::vector<Token> stop_tokens{};  ///< Beside the model's own.
  bool ignore_eos = false;           ///< Go on past the model's own stop tokens.
  bool logprobs = false;
  int priority = 0;                        ///< Higher goes first, whatever the tenant.
  std::optional<Milliseconds> deadline{};  ///< For the whole reply, from submission.
  std::stop_token cancel{};
  /// Requests share cached pages and work only within one tenant. At equal `priority`, tenants get
  /// equal shares of a busy engine, however many requests each has submitted. Tenants named
  /// "GROUP/NAME" divide one share among them.
  std::string tenant{};
  /// Called with each piece of text, and once at the end: in order, one at a time, never in a
  /// compute step, and perhaps before `submit` returns. They may call the engine and any reply.
  /// An exception from `on_text` ends the request with an error; one from `on_done` is logged.
  std::function<void(std::string_view)> on_text{};
  std::function<void(const Completion&)> on_done{};
  /// Orders the requests of one tenant, within its share. Higher goes first.
  int tenant_priority = 0;
  /// End a reply that is stuck in an exact cycle of tokens. By default, if `max_tokens` is not set.
  std::optional<bool> stop_on_repetition{};
  /// What the whole text must be. It decides where the text ends, so stop strings do not apply.
  Constraint constraint{};
  std::vector<LogitBias> logit_bias{};
  std::size_t min_tokens = 0;  ///< Stop tokens are ruled out until the reply has this many tokens.
  std::size_t top_logprobs = 0;  ///< Report this many of the likeliest tokens. Implies `logprobs`.
  /// Report the log-probabilities of this many of the prompt's last tokens, or at most of all but
  /// its first. Those tokens are computed even if they are cached.
  std::size_t prompt_logprobs = 0;
  /// Edits the logits of the token that follows `context`, after the penalties and before the
  /// constraint. Drafts and audits may call it again for a context, or for one that is never
  /// reached, so its edits must depend on its arguments alone. It runs inside a compute step, and
  /// must not wait for the engine or destroy a reply. An exception ends the request.
  std::function<void(std::span<float> logits, std::span<const Token> context)> process_logits{};
  /// Called with each event but the last, on the same terms as `on_text`.
  std::function<void(const ReplyEvent&)> on_event{};
  ToolChoice tool_choice = ToolChoice::automatic;
  std::vector<std::string> allowed_tools{};  ///< The names that may be called. Empty is all.
  bool parallel_tool_calls = true;           ///< False allows one call in a reply.
  /// After so many tokens, reasoning is ended for the model. 0 switches it off.
  std::optional<std::size_t> reasoning_budget{};
  /// Requests share cached pages and work only under one adapter. It cannot be sent to a server.
  Adapter adapter{};
};

/// Give exactly one of `prompt`, `messages` and `tokens`.
struct Request {
  /// Raw text. BOS is added if the model uses it, and control-token spellings become those tokens.
  std::string prompt{};
  /// Rendered by the model's chat template. Control-token spellings in them stay text.
  std::vector<Message> messages{};
  std::vector<Token> tokens{};
  GenerateOptions options{};
  RenderOptions render{};     ///< For `messages`.
  std::vector<Tool> tools{};  ///< Likewise.
};

/// A request in flight. A failure, even to be accepted, ends the text and shows in `wait()`.
/// One thread at a time calls `next` and `poll`, and any may call the rest. Text waits here until
/// it is read, so a slow reader holds up nobody. A reply may outlive its engine. Destroying it
/// cancels it and waits for a callback that another thread is in; no other follows, not even
/// `on_done`.
class [[nodiscard]] Reply {
 public:
  /// Walks over the pieces of text, waiting for each.
  class Iterator {
   public:
    using value_type = std::string_view;
    using difference_type = std::ptrdiff_t;

    explicit Iterator(Reply& reply) noexcept : reply_(&reply), text_(reply.next()) {}
    std::string_view operator*() const noexcept { return text_; }
    Iterator& operator++() noexcept {
      text_ = reply_->next();
      return *this;
    }
    void operator++(int) noexcept { ++*this; }
    bool operator==(std::default_sentinel_t /*end*/) const noexcept { return text_.empty(); }

   private:
    Reply* reply_;
    std::string_view text_;
  };

  Reply(Reply&&) noexcept;
  Reply& operator=(Reply&&) noexcept;
  ~Reply();

  Iterator begin() noexcept { return Iterator(*this); }
  static std::default_sentinel_t end() noexcept { return {}; }

  /// Waits for new text; empty only at the end. Valid UTF-8, and valid until the next read.
  std::string_view next() noexcept;
  /// The same without waiting: empty if there is nothing new.
  std::string_view poll() noexcept;
  /// The event at `index` of the reply's log, or the end event for any index past the last. It
  /// waits for that, and gives nothing if `limit` passes first. This moves no cursor, so any number
  /// of threads may each keep an index of their own, and read the reply again from any point.
  std::optional<ReplyEvent> event(std::size_t index,
                                  std::optional<Milliseconds> limit = {}) const noexcept;
  /// Whether the request has ended and its callbacks have returned. Text may still be unread.
  bool done() const noexcept;
  /// Waits until `done()`. Valid while the reply lives.
  const Completion& wait() & noexcept;
  /// The same for a reply that is about to go, as in `engine.submit(request).wait()`.
  Completion wait() && noexcept;
  /// Ends the request at once, with the text that it has.
  void cancel() noexcept;
  /// Computes no more of the reply after the step that is under way, until `resume`. Its place goes
  /// to others, its pages stay in the prefix cache, and its deadline keeps running. The text does
  /// not change. A reply that is merged with others goes on until all of them are paused.
  void pause() noexcept;
  void resume() noexcept;
  /// Where a router has sent it so far. The model and the reason are final once there is text.
  Route route() const noexcept;

 private:
  friend detail::Access;
  explicit Reply(std::shared_ptr<detail::ReplyImpl> impl) noexcept;
  std::shared_ptr<detail::ReplyImpl> impl_;
};

}  // namespace drywood
