// The host's side of a request: its text so far, its readers and its callbacks.
#pragma once

#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "engine/hub.hpp"
#include "scheduler/work.hpp"

namespace drywood {

/// Safe to share between threads. Its state is under the hub's lock, which a public function takes
/// unless it is given one.
struct detail::ReplyImpl : std::enable_shared_from_this<ReplyImpl> {
 public:
  /// Takes the callbacks out of `options`.
  ReplyImpl(std::shared_ptr<engine::Hub> hub, GenerateOptions& options);

  // For the engine.

  /// Gives the request its id and a place in the queue.
  void enlist(const engine::Lock& lock);
  void watch(const std::stop_token& token) noexcept;
  /// Notes what the request turned out to be, and makes room for its reply.
  void begin(const scheduler::Work& work, std::size_t dropped_messages);
  void enter(scheduler::Phase phase, std::size_t cached_tokens) noexcept;
  /// Adds a token, if there is one, and the text that became certain with it.
  void append(const scheduler::Output* output, std::string_view text);
  /// Only the first end counts, and nothing is appended after it.
  void succeed(Finish finish, std::uint64_t logits_hash) noexcept;
  void end(Status failure) noexcept;
  void end(const engine::Lock& lock, Status failure) noexcept;
  void cancel(const engine::Lock& lock) noexcept;
  bool ended(const engine::Lock& /*lock*/) const noexcept { return ended_; }
  /// Whether it has had a first token.
  bool begun(const engine::Lock& /*lock*/) const noexcept {
    return completion_.timings.first_token != Milliseconds();
  }
  const std::string& tenant() const noexcept { return tenant_; }
  std::uint64_t id() const noexcept { return id_; }
  engine::Clock::time_point submitted() const noexcept { return submitted_; }

  // For a router, which also uses `enlist`, `watch`, `enter`, `append` and the ends above.

  void set_route(Route route, std::uint64_t seed) noexcept;
  /// Ends as another's reply did, but keeps its own text, route and time to the first token.
  void adopt(Completion outcome) noexcept;

  // For the host.

  std::string_view read(bool may_wait) noexcept;
  bool done() const noexcept;
  const Completion& wait() noexcept;
  void cancel() noexcept;
  Route route() const;
  /// Cancels, and makes sure that no callback runs any more.
  void abandon() noexcept;

  // For a chat.

  /// Null until nothing in it can change any more.
  const Completion* outcome() const noexcept;
  /// Old messages that were left out of the prompt. Requires an outcome.
  std::size_t dropped_messages() const noexcept { return dropped_messages_; }

 private:
  struct Callbacks {
    std::function<void(std::string_view)> on_text;
    std::function<void(const Completion&)> on_done;
  };
  struct Canceller {
    ReplyImpl* reply;
    void operator()() const noexcept { reply->cancel(); }
  };

  void conclude(Finish finish, Status status) noexcept;
  void deliver() noexcept;
  void deliver_text(engine::Lock& lock) noexcept;
  void close(engine::Lock& lock) noexcept;
  void make_room(std::size_t bytes);
  void charge_phase() noexcept;
  void announce() noexcept;
  std::condition_variable& signal() noexcept { return hub_->stepped ? hub_->changed : changed_; }
  bool callback_awaits_this_thread() const noexcept;
  bool over() const noexcept { return closed_ || (ended_ && callback_awaits_this_thread()); }
  template <class Ready>
  void await(engine::Lock& lock, bool may_work, const Ready& ready) noexcept;

  const std::shared_ptr<engine::Hub> hub_;
  const engine::Clock::time_point submitted_ = engine::Clock::now();
  const std::string tenant_;
  std::uint64_t id_ = 0;
  std::optional<engine::ReplyList::iterator> place_;  // In the hub's list of live replies.
  std::condition_variable changed_;
  std::optional<std::stop_callback<Canceller>> canceller_;

  Completion completion_;
  std::vector<std::string> outgrown_;  // Earlier buffers of the text, which readers may still see.
  std::size_t read_ = 0;               // Bytes of the text.
  std::size_t delivered_ = 0;
  std::size_t dropped_messages_ = 0;
  bool logprobs_ = false;
  scheduler::Phase phase_ = scheduler::Phase::queued;
  engine::Clock::time_point phase_start_ = submitted_;

  Callbacks callbacks_;
  const bool has_on_text_;
  const bool has_callbacks_;
  engine::Lane::Task delivery_{[this] { deliver(); }};
  std::thread::id calling_;  // The thread that is in a callback, or destroying them.

  // The stages of a reply's life, in order.
  bool ended_ = false;    // The text is complete.
  bool settled_ = false;  // A throwing `on_text` can no longer change the outcome.
  bool closed_ = false;   // No callback will start.
};

}  // namespace drywood
