// All that one computation has produced, as an append-only log of events.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "reply/reply_registry.hpp"
#include "request/output.hpp"

namespace drywood {

/// Takes the text of an engine's reply in place of its log, so that a routed reply is stored once,
/// and hears of its tokens, its reasoning and its calls.
/// It is called under the engine's registry lock, so it must not wait, or call that engine.
class ReplyForwarder {
 public:
  virtual ~ReplyForwarder() = default;
  /// A failure of these ends the reply.
  virtual Status forward_token(std::size_t index, const Output& output) noexcept = 0;
  virtual Status forward_text(std::string_view text) noexcept = 0;
  virtual Status forward_part(const ReplyEvent& event) noexcept = 0;
  /// The last call.
  virtual void forward_end() noexcept = 0;
};

/// How far one writer has come with a reply's reasoning and calls, which are its parts.
struct PartPosition {
  std::size_t reasoning = 0;
  std::size_t arguments = 0;  ///< Of its last call.
};

/// An engine or a router writes here, and each `ReplyImpl` that subscribes reads through cursors of
/// its own. The log is closed, and ignores what is written, once its last reader has ended.
/// Safe to share between threads. Own it by a `shared_ptr`.
class ReplyLog : public std::enable_shared_from_this<ReplyLog> {
 public:
  /// The forwarder, if any, must live until it has heard the end.
  explicit ReplyLog(std::shared_ptr<ReplyRegistry> registry,
                    ReplyForwarder* forwarder = nullptr) noexcept;

  /// A late reader starts from the first event too. False if the log is closed.
  bool subscribe(detail::ReplyImpl& reader);
  bool closed() const noexcept;
  /// Whether all of its readers are.
  bool paused() const noexcept;

  /// Notes what the request turned out to be, and makes room for so many tokens and their text.
  void begin(std::size_t prompt_tokens, std::uint64_t seed, std::size_t room, bool logprobs);
  void set_prompt_logprobs(std::span<const Output> scores);
  void enter(Phase phase, std::size_t cached_tokens = 0) noexcept;
  /// Adds a token, if there is one, and the text that became certain with it.
  void append(const Output* output, std::string_view text);
  /// The same with text and parts, as a `TurnReader` gives them.
  void append(const Output* output, std::span<const ReplyEvent> events);
  void set_stop_string(std::string_view stop);
  /// These end every reader.
  void succeed(Finish finish, std::uint64_t logits_hash) noexcept;
  void fail(const Status& failure) noexcept;

  // For a router.

  void set_route(const Route& route, std::uint64_t seed);
  /// Takes a piece of text that starts at `offset`, and appends as much of it as is new. False if
  /// the rest differs from what the log holds there.
  bool extend(std::size_t offset, std::string_view piece);
  /// The same for a part, which also moves `position` on.
  bool extend(PartPosition& position, const ReplyEvent& part);
  /// Appends whatever the log lacks of a whole answer. False if the log holds something else.
  bool extend(const Completion& answer);
  /// Appends the reply's token at `index`, unless the log has that already.
  void extend(std::size_t index, const Output& output, bool logprobs);
  std::string text() const;
  /// Ends every reader as an endpoint's reply ended, but with the log's own text and route.
  void adopt(Completion outcome) noexcept;

 private:
  friend detail::ReplyImpl;

  /// The payload stays in a `Completion`, so that the whole reply needs no second copy.
  struct Entry {
    ReplyEvent::Kind kind;
    std::uint32_t call;
    std::size_t begin;  ///< In the text, the reasoning, the tokens or the call's arguments.
    std::size_t end;
  };

  // These require the lock.
  void append_token(const Output& output);
  void append_text(std::string_view text);
  void append_piece(ReplyEvent::Kind kind, std::string& all, std::string_view text);
  bool extend_piece(ReplyEvent::Kind kind, std::string& all, std::size_t offset,
                    std::string_view piece);
  bool extend_part(PartPosition& position, const ReplyEvent& part);
  void announce() noexcept;
  void update_pause() noexcept;
  /// `record` is the log's own, or that of a reader that has ended.
  ReplyEvent event(std::size_t index, const Completion& record) const noexcept;
  void enter_phase(Phase phase) noexcept;
  void end_readers(Finish finish, const Status& status) noexcept;
  /// Fills in the `Completion` of a reader that ends now. Throws, having done so for an empty
  /// reply, if there is no memory for a copy.
  void unsubscribe(detail::ReplyImpl& reader, Completion& completion);

  const std::shared_ptr<ReplyRegistry> registry_;
  ReplyForwarder* const forwarder_;
  std::vector<detail::ReplyImpl*> readers_;  // The registry keeps them alive until they end.
  std::vector<Entry> entries_;
  Completion record_;
  /// The record gets a copy of each once it is whole.
  std::vector<std::unique_ptr<ToolCall>> calls_;
  PartPosition appended_;
  std::vector<std::string> outgrown_;  // Earlier buffers of texts, which readers may still see.
  Phase phase_ = Phase::queued;
  bool logprobs_ = false;
  bool shared_ = false;  // It has had more than one reader.
  bool paused_ = false;
  bool closed_ = false;
};

}  // namespace drywood
