#include "engine/ticket.hpp"

#include <utility>

#include "base/error.hpp"
#include "engine/stepper.hpp"
#include "sampling/repetition.hpp"

namespace drywood::engine {

template <class Body>
void Ticket::or_fail(const Body& body) noexcept {
  if (Status status = guard(body); !status) reply_->end(std::move(status));
}

Ticket::Ticket(const Stages& stages, Submission submission,
               std::shared_ptr<detail::ReplyImpl> reply)
    : stages_(stages),
      submission_(std::move(submission)),
      reply_(std::move(reply)),
      preparation_([this] { or_fail([&] { prepare(); }); }),
      decoding_([this] { or_fail([&] { decode(); }); }) {}

void Ticket::prepare() {
  if (reply_->outcome() != nullptr) return;  // Cancelled while it waited.
  const Request& request = submission_.request;
  const bool raw = request.messages.empty();
  const GenerateOptions& options = request.options;
  stop_on_repetition_ = options.stop_on_repetition.value_or(!options.max_tokens);
  scheduler::Caller caller{
      {options.priority, options.tenant_priority, reply_->id()}, {}, shared_from_this()};
  if (const auto deadline = options.deadline) {
    caller.deadline = scheduler_time(reply_->submitted()) + deadline->count();
  }
  Prepared prepared = stages_.intake.prepare(std::move(submission_));
  detokenizer_.emplace(stages_.intake.model().tokenizer(), prepared.work.stop, raw);
  decoded_.reserve(scheduler::reserved_outputs(prepared.work));
  outputs_.reserve(scheduler::reserved_outputs(prepared.work));
  reply_->begin(prepared.work, prepared.dropped_messages);
  stages_.stepper.add(*reply_, std::move(caller), std::move(prepared.work));
}

void Ticket::on_phase(scheduler::Phase phase, std::size_t cached_tokens) noexcept {
  reply_->enter(phase, cached_tokens);
}

void Ticket::on_output(const scheduler::Output& output) noexcept {
  or_fail([&] {
    const std::lock_guard lock(mutex_);
    outputs_.push_back(output);
  });
  stages_.text_lane.post(shared_from_this(), decoding_);
}

void Ticket::on_end(const scheduler::Ending& ending) noexcept {
  or_fail([&] {
    const std::lock_guard lock(mutex_);
    ending_ = ending;
  });
  stages_.text_lane.post(shared_from_this(), decoding_);
}

void Ticket::decode() {
  std::unique_lock lock(mutex_);
  while (decoded_.size() < outputs_.size()) {
    const scheduler::Output output = outputs_[decoded_.size()];
    lock.unlock();
    decoded_.push_back(output.token);
    reply_->append(&output, detokenizer_->push(output.token));
    if (detokenizer_->stopped()) return reply_->succeed(Finish::stop, output.logits_hash);
    if (stop_on_repetition_ && ends_in_cycle(decoded_)) {
      return finish(Finish::repetition, output.logits_hash);
    }
    lock.lock();
  }
  std::optional<scheduler::Ending> ending = std::exchange(ending_, std::nullopt);
  lock.unlock();
  if (!ending) return;
  // Text that was held back stays back, so a failed reply's text is a prefix of the full one's.
  if (!ending->status) return reply_->end(std::move(ending->status));
  finish(ending->stopped ? Finish::stop : Finish::length, ending->logits_hash);
}

void Ticket::finish(Finish reason, std::uint64_t logits_hash) {
  reply_->append(nullptr, detokenizer_->finish());
  reply_->succeed(detokenizer_->stopped() ? Finish::stop : reason, logits_hash);
}

}  // namespace drywood::engine
