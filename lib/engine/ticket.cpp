#include "engine/ticket.hpp"

#include <utility>

#include "base/error.hpp"
#include "engine/stepper.hpp"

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
  scheduler::Caller caller{{request.options.priority, reply_->id()}, {}, shared_from_this()};
  if (const auto deadline = request.options.deadline) {
    caller.deadline = scheduler_time(reply_->submitted()) + deadline->count();
  }
  Prepared prepared = stages_.intake.prepare(std::move(submission_));
  filter_.emplace(prepared.work.stop);
  decoder_ = unwrap(TextDecoder::create(stages_.intake.model().tokenizer(), {.continuation = raw}));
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
  while (decoded_ < outputs_.size()) {
    const scheduler::Output output = outputs_[decoded_++];
    lock.unlock();
    reply_->append(&output, filter_->push(unwrap(decoder_->push(output.token))));
    if (filter_->stopped()) return reply_->succeed(Finish::stop, output.logits_hash);
    lock.lock();
  }
  std::optional<scheduler::Ending> ending = std::exchange(ending_, std::nullopt);
  lock.unlock();
  if (ending) finish(std::move(*ending));
}

void Ticket::finish(scheduler::Ending ending) {
  // Text that was held back stays back, so a failed reply's text is a prefix of the full one's.
  if (!ending.status) return reply_->end(std::move(ending.status));
  reply_->append(nullptr, filter_->push(unwrap(decoder_->finish())));
  reply_->append(nullptr, filter_->finish());
  const bool stopped = ending.stopped || filter_->stopped();
  reply_->succeed(stopped ? Finish::stop : Finish::length, ending.logits_hash);
}

}  // namespace drywood::engine
