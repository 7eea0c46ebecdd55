// The engine's side of a request: from text to tokens, and from tokens back to text.
#pragma once

#include <list>
#include <memory>
#include <optional>
#include <vector>

#include "engine/input_processor.hpp"
#include "reply/reply_impl.hpp"
#include "scheduler/scheduler.hpp"
#include "tokenizer/detokenizer.hpp"

namespace drywood::engine {

class EngineCore;
class RequestState;

using RequestList = std::list<std::shared_ptr<RequestState>>;

/// It is prepared on a thread of an input queue, and from then on belongs to the engine's core.
/// A step may bring several tokens, so the scheduler may run past a stop string. What comes after
/// the stop leaves no trace in the reply.
class RequestState final : public scheduler::Listener,
                           public std::enable_shared_from_this<RequestState> {
 public:
  /// The processor and the core must outlive the request's task.
  RequestState(const InputProcessor& input, EngineCore& core, Submission submission,
               std::shared_ptr<detail::ReplyImpl> reply, std::shared_ptr<ReplyLog> log);

  /// Has the request tokenized on `queue`, and then handed to the core.
  void start(TaskQueue& queue) noexcept { queue.post(shared_from_this(), preparation_); }

  // For the core.

  /// Does nothing if the reply has ended meanwhile.
  void add_to(scheduler::Scheduler& scheduler) noexcept;
  std::uint64_t id() const noexcept { return reply_->id(); }
  /// Ends the reply. The core calls this once its statistics count all of the request.
  void deliver_ending() noexcept;

  bool paused() const noexcept override { return log_->paused(); }
  void on_phase(Phase phase, std::size_t cached_tokens) noexcept override;
  void on_prompt_logprobs(std::span<const Output> scores) noexcept override;
  void on_output(const Output& output) noexcept override;
  void on_end(const scheduler::Ending& ending) noexcept override;

 private:
  void prepare();
  const StopFilter& stop_filter() const noexcept;
  void end(Finish finish, std::uint64_t logits_hash) noexcept;
  void end_on_failure(Status status) noexcept;

  const InputProcessor& input_;
  EngineCore& core_;
  Submission submission_;
  const std::shared_ptr<detail::ReplyImpl> reply_;
  const std::shared_ptr<ReplyLog> log_;
  TaskQueue::Task preparation_;

  scheduler::Caller caller_;
  scheduler::RequestParams params_;
  // One of these reads the tokens.
  std::optional<Detokenizer> detokenizer_;
  std::unique_ptr<turn::TurnReader> turn_reader_;
  bool stop_on_repetition_ = false;
  std::vector<Token> tokens_;  // Kept only to look for a cycle.

  RequestList ending_node_{nullptr};  // Made in advance, so that ending cannot fail.
  Finish finish_ = Finish::error;
  Status status_;
  std::uint64_t logits_hash_ = 0;
};

}  // namespace drywood::engine
