// The engine's side of a request: from text to tokens, and from tokens back to text.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "engine/intake.hpp"
#include "engine/reply_impl.hpp"
#include "text/detokenizer.hpp"

namespace drywood::engine {

class Stepper;

/// The stages that a ticket passes. They outlive its tasks.
struct Stages {
  const Intake& intake;
  Lane& intake_lane;
  Stepper& stepper;
  Lane& text_lane;
};

/// The scheduler may run ahead of the text, past a stop string. Outputs and the ending are turned
/// into text strictly in order, so what came after the stop leaves no trace in the reply.
class Ticket final : public scheduler::Listener, public std::enable_shared_from_this<Ticket> {
 public:
  Ticket(const Stages& stages, Submission submission, std::shared_ptr<detail::ReplyImpl> reply);

  void start() noexcept { stages_.intake_lane.post(shared_from_this(), preparation_); }

  void on_phase(scheduler::Phase phase, std::size_t cached_tokens) noexcept override;
  void on_output(const scheduler::Output& output) noexcept override;
  void on_end(const scheduler::Ending& ending) noexcept override;

 private:
  void prepare();
  void decode();
  void finish(Finish reason, std::uint64_t logits_hash);
  template <class Body>
  void or_fail(const Body& body) noexcept;

  Stages stages_;
  Submission submission_;
  const std::shared_ptr<detail::ReplyImpl> reply_;
  Lane::Task preparation_;
  Lane::Task decoding_;

  // From the compute step to the text lane.
  std::mutex mutex_;
  std::vector<scheduler::Output> outputs_;
  std::optional<scheduler::Ending> ending_;

  // For the text lane.
  std::vector<Token> decoded_;
  std::optional<Detokenizer> detokenizer_;
  bool stop_on_repetition_ = false;
};

}  // namespace drywood::engine
