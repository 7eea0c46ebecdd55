// What stands behind a `Reply`: one reader of a log, with its cursors and its callbacks.
#pragma once

#include <optional>
#include <stop_token>
#include <string>
#include <utility>

#include "reply/reply_log.hpp"

namespace drywood {

/// Safe to share between threads. Its state is under the registry's lock, which the public
/// functions take and the private ones require. Make it with `make_reply`.
struct detail::ReplyImpl : std::enable_shared_from_this<ReplyImpl> {
 public:
  /// Takes the callbacks out of `options`, and leaves a stand-in for `process_logits`.
  ReplyImpl(std::shared_ptr<ReplyRegistry> registry, GenerateOptions& options);

  // For the owner.

  /// From now on, a stop request cancels the reply.
  void watch(const std::stop_token& token) noexcept;
  /// Ends this reader alone. Only the first end counts.
  void fail(Status failure) noexcept;
  bool ended() const noexcept;
  /// Null until nothing in it can change any more.
  const Completion* outcome() const noexcept;

  /// It rises with the time of admission.
  std::uint64_t id() const noexcept { return id_; }
  Time submitted() const noexcept { return submitted_; }
  const std::string& tenant() const noexcept { return tenant_; }
  /// `priority` and `tenant_priority`.
  std::pair<int, int> priorities() const noexcept { return priorities_; }

  // For the host, as in `Reply`.

  std::string_view read(bool may_wait) noexcept;
  std::optional<ReplyEvent> event(std::size_t index, Time limit) noexcept;
  bool done() const noexcept;
  const Completion& wait() noexcept;
  void cancel() noexcept;
  void set_paused(bool paused) noexcept;
  Route route() const;
  /// Cancels, and makes sure that no callback runs any more.
  void abandon() noexcept;

 private:
  friend ReplyLog;
  friend ReplyRegistry;

  struct Callbacks {
    std::function<void(std::string_view)> on_text;
    std::function<void(const Completion&)> on_done;
    std::function<void(const ReplyEvent&)> on_event;
  };
  /// The host's logit processor, behind a lock, so that no call of it can outlast the reply.
  struct HostProcessor {
    std::mutex mutex;
    decltype(GenerateOptions::process_logits) function;
  };
  struct Canceller {
    ReplyImpl* reply;
    void operator()() const noexcept { reply->cancel(); }
  };
  /// What a blocked thread waits for. Only one that waits for `any_event` is woken by each.
  enum class Awaited { any_event, end, callbacks };

  /// The log's record while the reply is live, and its own once it has ended.
  const Completion& record() const noexcept {
    return ended_ || !log_ ? completion_ : log_->record_;
  }
  std::size_t entries() const noexcept {
    return ended_ || !log_ ? last_entries_ : log_->entries_.size();
  }
  std::string_view advance(std::size_t& cursor) const noexcept;
  void enter(Phase phase) noexcept;
  void announce() noexcept;
  void conclude(Finish finish, Status status) noexcept;
  void conclude_cancelled() noexcept;
  void deliver() noexcept;
  bool has_undelivered() const noexcept;
  void deliver_pieces(Lock& lock) noexcept;
  void close(Lock& lock) noexcept;
  std::condition_variable& signal() noexcept {
    return registry_->host_steps_ ? registry_->changed_ : changed_;
  }
  bool callback_awaits_this_thread() const noexcept;
  bool over() const noexcept { return closed_ || (ended_ && callback_awaits_this_thread()); }
  template <class Ready>
  void await(Lock& lock, Awaited awaited, const Ready& ready, Time until = never) noexcept;

  const std::shared_ptr<ReplyRegistry> registry_;
  const std::string tenant_;
  const std::pair<int, int> priorities_;
  const Time submitted_;
  std::uint64_t id_ = 0;
  std::optional<ReplyList::iterator> place_;  // In the registry's list of live replies.
  std::optional<std::stop_callback<Canceller>> canceller_;
  std::condition_variable changed_;
  std::size_t event_waiters_ = 0;

  std::shared_ptr<ReplyLog> log_;     // Null until it subscribes.
  bool merged_ = false;               // The log had a reader before this one.
  std::size_t read_ = 0;              // The cursor of `next` and `poll`, in bytes of text.
  std::size_t delivered_ = 0;         // That of `on_text`.
  std::size_t delivered_events_ = 0;  // That of `on_event`.
  bool paused_ = false;
  std::size_t last_entries_ = 0;  // How many entries the log had when this reader ended.
  Completion completion_;         // Filled in at the end.

  Timings timings_;
  Phase phase_ = Phase::queued;
  Time phase_start_ = submitted_;

  Callbacks callbacks_;
  std::shared_ptr<HostProcessor> host_processor_;
  const bool has_on_text_;
  const bool has_on_event_;
  const bool has_callbacks_;
  TaskQueue::Task delivery_{[this] { deliver(); }};
  std::thread::id calling_;  // The thread that is in a callback, or destroying them.

  // The stages of a reply's life, in order.
  bool begun_ = false;    // It has had a token.
  bool ended_ = false;    // The text is complete.
  bool settled_ = false;  // A throwing callback can no longer change the outcome.
  bool closed_ = false;   // No callback will start.
};

/// Takes the callbacks out of `options`. Null if there is no memory.
std::shared_ptr<detail::ReplyImpl> make_reply(const std::shared_ptr<ReplyRegistry>& registry,
                                              GenerateOptions& options) noexcept;

/// A reply that has failed for want of an owner. Its `on_done` has been called.
Reply orphan_reply(const GenerateOptions& options, Status failure) noexcept;

/// `n` results of `submit(request)`, with seeds as `Engine::submit` describes.
Result<std::vector<Reply>> submit_many(const Request& request, std::size_t n,
                                       const std::function<Reply(Request)>& submit);

/// A second pointer to an engine or a router, which keeps it alive even if a callback drops the
/// host's handle. Throws if it cannot be used. `what` names the handle.
template <class Owner>
std::shared_ptr<Owner> hold_owner(const std::shared_ptr<Owner>& owner, std::string_view what) {
  if (!owner) fail(ErrorCode::invalid_argument, "this {} has been moved from", what);
  // A plain copy would bring the owner back to life in a callback that its destructor has caused.
  std::shared_ptr<Owner> held = std::weak_ptr(owner).lock();
  if (!held) fail(ErrorCode::cancelled, "this {} is being destroyed", what);
  held->registry()->process().require(what);
  return held;
}

}  // namespace drywood
