#include "router/failover.hpp"

#include <algorithm>
#include <utility>

#include "base/error.hpp"
#include "engine/engine_impl.hpp"
#include "grammar/constraint_impl.hpp"

namespace drywood::router {
namespace {

[[noreturn]] void fail_as_different() {
  fail(ErrorCode::unavailable, "its text differs from what was already delivered");
}

bool was_cut(const Completion& outcome) noexcept {
  return outcome.finish == Finish::length || outcome.finish == Finish::repetition;
}

// A server may ignore a constraint, or a part of one, and still report success.
void require_valid(const Constraint& constraint, std::string_view text) {
  if (detail::ConstraintImpl::of(constraint).satisfies(constraint, text)) return;
  fail(ErrorCode::internal, "its reply does not satisfy the constraint");
}

}  // namespace

Failover::Failover(Fleet& fleet, std::size_t model, Request request, ReplyLog& log,
                   Delivery delivery, Route& route, std::function<void()> wake)
    : fleet_(fleet),
      model_(model),
      request_(std::move(request)),
      prompt_(request_),
      cancel_(request_.options.cancel),
      log_(log),
      delivery_(delivery),
      route_(route),
      wake_(std::move(wake)),
      untried_(fleet.replicas(model), true) {
  route_.model = fleet_.model_name(model_);
  route_.endpoint.clear();
  announce();
}

Failover::Blame Failover::blame_for(ErrorCode code) noexcept {
  switch (code) {
    case ErrorCode::invalid_argument:
    case ErrorCode::limit_exceeded:
    case ErrorCode::deadline_exceeded: return Blame::request;
    case ErrorCode::busy:
    case ErrorCode::context_full:
    case ErrorCode::out_of_memory:
    case ErrorCode::unsupported: return Blame::refusal;
    case ErrorCode::internal: return Blame::suspicion;
    default: return Blame::replica;
  }
}

void Failover::start() {
  const bool submitted = choose_replica() && attempt_->take_ready_engine() && begin_attempt();
  if (!submitted || local_reply_ended()) wake_();
}

std::optional<Completion> Failover::resume() {
  while (attempt_ || choose_replica()) {
    if (!local_reply_ && !begin_attempt()) continue;
    if (local_reply_ && attempt_->engine().registry()->host_steps()) {
      // Nobody else may be stepping this engine, so this thread does.
      while (!has_text_ && attempt_->engine().registry()->step_once() && !local_reply_ended()) {
      }
      notice_first_text();
      local_reply_->wait();
    }
    if (local_reply_ && !local_reply_ended()) {
      notice_first_text();
      return std::nullopt;
    }
    Completion outcome = local_reply_ ? std::move(*local_reply_).wait() : call_remote();
    local_reply_.reset();
    if (auto answer = end_attempt(std::move(outcome))) return answer;
  }
  return failure();
}

bool Failover::choose_replica() {
  if (attempts_ == fleet_.max_attempts() || cancel_.stop_requested()) return false;
  if (miss_ && miss_->blame == Blame::request) return false;
  // Once text is out, only a replica that is known to give the same bytes may go on with it.
  if (committed_ && origin_.fingerprint.empty()) return false;
  attempt_ = fleet_.choose(model_, prompt_, untried_, !committed_ ? nullptr : &origin_);
  return attempt_ != nullptr;
}

// Opens the replica, and submits the request if it is local. If this fails, the attempt is over.
bool Failover::begin_attempt() {
  const auto info = guard([&] { return attempt_->open(cancel_); });
  if (info && committed_ && !interchangeable(origin_, *info)) {
    attempt_.reset();
    return false;
  }
  if (attempts_++ != 0) fleet_.count_failover(committed_);
  ++route_.attempts;
  route_.endpoint = attempt_->name();
  announce();
  if (!info) {
    // Whatever keeps an endpoint from opening, it is not the request.
    const bool too_large = info.error().code == ErrorCode::out_of_memory;
    note_miss({info.error()}, too_large ? Blame::refusal : Blame::replica);
    return false;
  }
  if (!committed_) origin_ = *info;
  held_.clear();
  received_ = 0;
  has_text_ = noticed_text_ = false;
  if (attempt_->local()) {
    detail::EngineImpl& engine = attempt_->engine();
    engine::Submission submission{request_};
    const auto reply = make_reply(engine.registry(), submission.request.options);
    local_reply_ = engine.submit(reply, std::move(submission), {}, this);
  }
  return true;
}

bool Failover::local_reply_ended() const noexcept {
  return local_reply_->event(SIZE_MAX, Milliseconds(0)).has_value();
}

// A token counts as released text does: from then on, only an equal replica may take over.
Status Failover::forward_token(std::size_t index, const Output& output) noexcept {
  if (delivery_ != Delivery::streamed) return {};
  committed_ = true;
  const GenerateOptions& options = request_.options;
  return guard([&] { log_.extend(index, output, options.logprobs || options.top_logprobs != 0); });
}

Status Failover::forward_text(std::string_view text) noexcept {
  const bool first = received_ == 0;
  Status status = guard([&] { receive(text); });
  if (first) wake_();  // The balancer is told on the router's thread, since that takes a lock.
  return status;
}

Completion Failover::call_remote() {
  std::stop_source stop;
  const std::stop_callback link(cancel_, [&] { stop.request_stop(); });
  Status trouble;  // It is kept here, since an exception must not pass through an endpoint.
  const auto on_text = [&](std::string_view piece) {
    if (!trouble) return;
    trouble = guard([&] {
      receive(piece);
      notice_first_text();
    });
    if (!trouble) stop.request_stop();
  };
  request_.options.cancel = stop.get_token();
  request_.options.on_text = std::cref(on_text);
  auto result = guard([&] { return attempt_->remote().generate(request_); });
  request_.options.cancel = cancel_;
  request_.options.on_text = nullptr;
  Completion outcome = result ? *std::move(result)
                              : Completion{Error{ErrorCode::unavailable, result.error().message}};
  if (outcome.status && outcome.text.size() > received_) {
    on_text(std::string_view(outcome.text).substr(received_));
  }
  const Constraint& constraint = request_.options.constraint;
  if (constraint && trouble && outcome.status && !was_cut(outcome)) {
    trouble = guard([&] { require_valid(constraint, received_text()); });
  }
  if (!trouble) outcome.status = std::move(trouble);
  return outcome;
}

std::string Failover::received_text() const {
  return delivery_ == Delivery::streamed ? log_.text() : held_;
}

// The bytes that a replay skips are compared, so a replica that is not what it claims to be ends
// the reply with an error rather than with a text that no model wrote.
void Failover::receive(std::string_view piece) {
  if (piece.empty()) return;
  has_text_ = true;
  if (delivery_ == Delivery::streamed) {
    if (!log_.extend(received_, piece)) fail_as_different();
    committed_ = true;
    released_ = std::max(released_, received_ + piece.size());
  } else {
    if (received_ == 0 && delivery_ == Delivery::whole) log_.enter(Phase::decode);
    held_ += piece;
  }
  received_ += piece.size();
}

void Failover::notice_first_text() {
  if (!has_text_ || std::exchange(noticed_text_, true)) return;
  attempt_->first_text();
  blame_suspects();
}

std::optional<Completion> Failover::end_attempt(Completion outcome) {
  notice_first_text();
  if (outcome.status && received_ < released_) outcome.status = guard(fail_as_different);
  if (!outcome.status) {
    Blame blame = blame_for(outcome.status.error().code);
    if (blame == Blame::suspicion && attempt_->local()) blame = Blame::replica;
    // An engine that could not tokenize the request, as for want of a chat template, is still
    // sound.
    const bool never_began = attempt_->local() && outcome.prompt_tokens == 0;
    if (blame == Blame::replica && never_began) blame = Blame::refusal;
    note_miss(std::move(outcome), blame);
    return std::nullopt;
  }
  blame_suspects();
  if (delivery_ == Delivery::whole) log_.extend(0, held_);
  outcome.text = received_text();
  if (!was_cut(outcome)) outcome.finish = Finish::stop;
  attempt_->answered(outcome);
  return outcome;
}

// Ends the attempt.
void Failover::note_miss(Completion outcome, Blame blame) {
  std::unique_ptr<Fleet::Attempt> attempt = std::move(attempt_);
  if (cancel_.stop_requested()) return;
  const bool failed = blame == Blame::replica || blame == Blame::suspicion;
  if (failed) {
    outcome.status = Error{ErrorCode::unavailable,
                           format_text("the endpoint {} failed: {}", quote(attempt->name()),
                                       outcome.status.error().message)};
  }
  if (blame == Blame::replica) attempt->failed(outcome.status.error());
  if (blame == Blame::suspicion) suspects_.emplace_back(std::move(attempt), outcome.status.error());
  // The caller is told of a replica that refused rather than of one that failed, since a refusal
  // says more about the request. But once text is out, it is told what broke that text off.
  if (miss_ && blame != Blame::request && (committed_ ? broken_off_ : failed)) return;
  broken_off_ = committed_;
  miss_ = {std::move(outcome), blame};
}

// Servers answer some bad requests with the same error as a fault of their own. If those counted
// against the server, one client could have a model paused for everyone. So they count only when
// another replica then takes the same request.
void Failover::blame_suspects() {
  for (const auto& [attempt, error] : std::exchange(suspects_, {})) attempt->failed(error);
}

Completion Failover::failure() {
  if (cancel_.stop_requested()) fail(ErrorCode::cancelled, "cancelled");
  if (!miss_) {
    return {Error{ErrorCode::unavailable,
                  format_text("every endpoint of {} has failed repeatedly; try again shortly",
                              quote(route_.model))}};
  }
  Completion& outcome = miss_->outcome;
  outcome.finish = Finish::error;
  if (broken_off_ && miss_->blame != Blame::request) {
    outcome.status = Error{
        ErrorCode::unavailable,
        format_text("{}; no replica with the same fingerprint and settings could finish the reply",
                    outcome.status.error().message)};
  }
  return std::move(outcome);
}

}  // namespace drywood::router
