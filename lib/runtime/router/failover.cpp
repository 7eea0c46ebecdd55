#include "router/failover.hpp"

#include <algorithm>
#include <utility>

#include "base/access.hpp"
#include "base/error.hpp"
#include "base/reporter.hpp"
#include "engine/engine_impl.hpp"
#include "grammar/constraint_impl.hpp"
#include "request/fields.hpp"
#include "tools/tool_support.hpp"

namespace drywood::router {
namespace {

[[noreturn]] void fail_as_different() {
  fail(ErrorCode::unavailable, "its text differs from what was already delivered");
}

bool was_cut(const Completion& outcome) noexcept {
  return outcome.finish == Finish::length || outcome.finish == Finish::repetition;
}

void require_valid_call(const Request& request, std::size_t index, std::string_view name,
                        std::string_view arguments) {
  const GenerateOptions& options = request.options;
  const auto tool = std::ranges::find(request.tools, name, &Tool::name);
  if (tool == request.tools.end() || !may_call(options, name) ||
      options.tool_choice == ToolChoice::none || (index != 0 && !options.parallel_tool_calls)) {
    fail(ErrorCode::internal, "it called {}, which the request does not allow", quote(name));
  }
  if (Access::impl(*tool)->takes(*tool, arguments)) return;
  fail(ErrorCode::internal, "its call of {} does not satisfy the tool's schema", quote(name));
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
    if (local_reply_ && !follow_local_reply()) return std::nullopt;
    Completion outcome = local_reply_ ? std::move(*local_reply_).wait() : call_remote();
    local_reply_.reset();
    if (auto answer = end_attempt(std::move(outcome))) return answer;
  }
  return failure();
}

// Returns whether the reply has ended.
bool Failover::follow_local_reply() {
  // Nobody else may be stepping a host's engine, so this thread does, by waiting for the reply.
  const bool steps = attempt_->engine().registry()->host_steps();
  for (std::size_t index = 0;; ++index) {
    const bool paused = log_.paused();
    paused ? local_reply_->pause() : local_reply_->resume();
    if (local_reply_ended()) return true;
    notice_first_text();
    if (!steps || paused) return false;
    local_reply_->event(index);
  }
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
  parts_ = {};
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

// The balancer is told of the first text on the router's thread, since that takes a lock.
Status Failover::forward_text(std::string_view text) noexcept {
  if (!has_text_.exchange(true)) wake_();
  return guard([&] { receive(text); });
}

Status Failover::forward_part(const ReplyEvent& event) noexcept {
  if (!has_text_.exchange(true)) wake_();
  return guard([&] { receive_part(event); });
}

Completion Failover::call_remote() {
  std::stop_source stop;
  const std::stop_callback link(cancel_, [&] { stop.request_stop(); });
  Status trouble;  // It is kept here, since an exception must not pass through an endpoint.
  const auto take = [&](const auto& body) {
    if (!trouble) return;
    trouble = guard([&] {
      body();
      notice_first_text();
    });
    if (!trouble) stop.request_stop();
  };
  const auto on_text = [&](std::string_view piece) { take([&] { receive(piece); }); };
  const auto on_event = [&](const ReplyEvent& event) {
    take([&] {
      if (event.kind == ReplyEvent::Kind::tool_call_end) {
        require_valid_call(request_, event.call, event.tool_name, event.text);
      }
      if (event.kind >= ReplyEvent::Kind::reasoning) receive_part(event);
    });
  };
  request_.options.cancel = stop.get_token();
  request_.options.on_text = std::cref(on_text);
  request_.options.on_event = std::cref(on_event);
  auto result = guard([&] {
    return attempt_->remote().generate_pausable(request_, [this] { return log_.paused(); });
  });
  request_.options.cancel = cancel_;
  request_.options.on_text = nullptr;
  request_.options.on_event = nullptr;
  Completion outcome = result ? *std::move(result)
                              : Completion{Error{ErrorCode::unavailable, result.error().message}};
  if (outcome.status && outcome.text.size() > received_) {
    on_text(std::string_view(outcome.text).substr(received_));
  }
  if (trouble && outcome.status) trouble = guard([&] { check_answer(outcome); });
  if (!trouble) outcome.status = std::move(trouble);
  return outcome;
}

// A server may ignore a constraint or a schema, or a part of one, and still report success.
void Failover::check_answer(const Completion& outcome) const {
  const std::vector<ToolCall>& calls = outcome.tool_calls;
  for (std::size_t i = 0; i < calls.size(); ++i) {
    require_valid_call(request_, i, calls[i].name, calls[i].arguments);
  }
  if (!calls.empty() || was_cut(outcome)) return;
  if (request_.options.tool_choice == ToolChoice::required) {
    fail(ErrorCode::internal, "its reply has no tool call, though one is required");
  }
  const Constraint& constraint = request_.options.constraint;
  if (!constraint || detail::ConstraintImpl::of(constraint).satisfies(constraint, received_text()))
    return;
  fail(ErrorCode::internal, "its reply does not satisfy the constraint");
}

std::string Failover::received_text() const {
  return delivery_ == Delivery::streamed ? log_.text().substr(0, received_) : held_;
}

// The bytes that a replay skips are compared, so a replica that is not what it claims to be ends
// the reply with an error rather than with a text that no model wrote.
void Failover::receive(std::string_view piece) {
  if (piece.empty()) return;
  has_text_ = true;
  if (delivery_ == Delivery::streamed) {
    if (!log_.extend(received_, piece)) fail_as_different();
    committed_ = true;
  } else {
    if (received_ == 0 && delivery_ == Delivery::whole) log_.enter(Phase::decode);
    held_ += piece;
  }
  received_ += piece.size();
}

// What is not streamed comes whole with the attempt's result.
void Failover::receive_part(const ReplyEvent& part) {
  has_text_ = true;
  if (delivery_ != Delivery::streamed) return;
  if (!log_.extend(parts_, part)) fail_as_different();
  committed_ = true;
}

void Failover::notice_first_text() {
  if (!has_text_ || std::exchange(noticed_text_, true)) return;
  attempt_->first_text();
  blame_suspects();
}

std::optional<Completion> Failover::end_attempt(Completion outcome) {
  notice_first_text();
  if (outcome.status) {
    outcome.text = received_text();
    if (delivery_ != Delivery::none && !log_.extend(outcome))
      outcome.status = guard(fail_as_different);
  }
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
  throw_if_cancelled(cancel_);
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
