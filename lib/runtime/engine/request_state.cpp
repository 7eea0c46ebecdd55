#include "engine/request_state.hpp"

#include <utility>

#include "base/error.hpp"
#include "engine/engine_core.hpp"
#include "sampling/repetition.hpp"

namespace drywood::engine {

RequestState::RequestState(const InputProcessor& input, EngineCore& core, Submission submission,
                           std::shared_ptr<detail::ReplyImpl> reply, std::shared_ptr<ReplyLog> log)
    : input_(input),
      core_(core),
      submission_(std::move(submission)),
      reply_(std::move(reply)),
      log_(std::move(log)),
      preparation_([this] {
        if (const Status status = guard([&] { prepare(); }); !status) log_->fail(status);
      }) {}

void RequestState::prepare() {
  if (reply_->ended()) return;
  const GenerateOptions& options = submission_.request.options;
  stop_on_repetition_ = options.stop_on_repetition.value_or(!options.max_tokens);
  caller_.rank = {options.priority, options.tenant_priority, reply_->id()};
  if (options.deadline) caller_.deadline = reply_->submitted() + options.deadline->count();

  Prepared prepared = input_.prepare(std::move(submission_));
  params_ = std::move(prepared.params);
  turn_reader_ = std::move(prepared.reader);
  if (!turn_reader_) {
    detokenizer_.emplace(input_.model().tokenizer(), std::move(prepared.stop),
                         prepared.continues_text);
  }
  const std::size_t room = scheduler::reserved_outputs(params_);
  if (stop_on_repetition_) tokens_.reserve(room);
  log_->begin(params_.prompt.size(), *params_.sampling.seed, room, params_.logprobs);
  core_.add({shared_from_this()});
}

const StopFilter& RequestState::stop_filter() const noexcept {
  return turn_reader_ ? turn_reader_->stop_filter() : detokenizer_->stop_filter();
}

void RequestState::add_to(scheduler::Scheduler& scheduler) noexcept {
  if (reply_->ended()) return;
  scheduler.add({caller_.rank, caller_.deadline, shared_from_this()}, std::move(params_));
}

void RequestState::on_phase(Phase phase, std::size_t cached_tokens) noexcept {
  log_->enter(phase, cached_tokens);
}

void RequestState::on_prompt_logprobs(std::span<const Output> scores) noexcept {
  end_on_failure(guard([&] { log_->set_prompt_logprobs(scores); }));
}

void RequestState::on_output(const Output& output) noexcept {
  if (ending_node_.empty()) return;
  end_on_failure(guard([&] {
    if (turn_reader_) {
      log_->append(&output, turn_reader_->push(output.token));
    } else {
      log_->append(&output, detokenizer_->push(output.token));
    }
    if (stop_filter().stopped()) return end(Finish::stop, output.logits_hash);
    if (!stop_on_repetition_ || output.last) return;
    tokens_.push_back(output.token);
    if (ends_in_cycle(tokens_)) end(Finish::repetition, output.logits_hash);
  }));
}

void RequestState::on_end(const scheduler::Ending& ending) noexcept {
  end_on_failure(guard([&] { unwrap(ending.status); }));
  end(ending.stopped ? Finish::stop : Finish::length, ending.logits_hash);
}

void RequestState::end_on_failure(Status status) noexcept {
  if (status || ending_node_.empty()) return;
  status_ = std::move(status);
  end(Finish::error, 0);
}

void RequestState::end(Finish finish, std::uint64_t logits_hash) noexcept {
  if (ending_node_.empty()) return;
  finish_ = finish;
  logits_hash_ = logits_hash;
  ending_node_.front() = shared_from_this();
  core_.defer_ending(std::exchange(ending_node_, {}));
}

// Text that was held back stays back after a failure, so that the reply's text is a prefix of what
// the whole reply's would have been.
void RequestState::deliver_ending() noexcept {
  const auto finish = [&] {
    if (turn_reader_) {
      log_->append(nullptr, turn_reader_->finish());
    } else {
      log_->append(nullptr, detokenizer_->finish());
    }
    log_->set_stop_string(stop_filter().found());
  };
  if (status_) status_ = guard(finish);
  if (!status_) return log_->fail(status_);
  log_->succeed(stop_filter().stopped() ? Finish::stop : finish_, logits_hash_);
}

}  // namespace drywood::engine
