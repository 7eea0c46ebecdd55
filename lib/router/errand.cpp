#include "router/errand.hpp"

#include <algorithm>
#include <utility>

#include "base/error.hpp"

namespace drywood::router {
namespace {

[[noreturn]] void fail_as_different() {
  fail(ErrorCode::unavailable, "its text differs from what was already delivered");
}

}  // namespace

Errand::Errand(Fleet& fleet, std::size_t model, Request request, Audience& audience,
               Delivery delivery, Route& route)
    : fleet_(fleet),
      model_(model),
      request_(std::move(request)),
      prompt_(request_),
      cancel_(request_.options.cancel),
      audience_(audience),
      delivery_(delivery),
      route_(route) {}

Errand::Blame Errand::blame_for(ErrorCode code) noexcept {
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

Completion Errand::run() {
  route_.model = fleet_.model_name(model_);
  route_.endpoint.clear();
  audience_.announce(route_);
  std::vector<bool> untried(fleet_.replicas(model_), true);
  while (attempts_ < fleet_.max_attempts() && !cancel_.stop_requested()) {
    if (!streams()) text_.clear();  // Nobody has seen it, so any replica may start again.
    if (!text_.empty() && origin_.fingerprint.empty()) break;
    auto visit = fleet_.choose(model_, prompt_, untried, text_.empty() ? nullptr : &origin_);
    if (!visit) break;
    if (auto answer = try_replica(*visit)) return *std::move(answer);
    if (suspicion_) suspects_.emplace_back(std::move(visit), *std::exchange(suspicion_, {}));
    if (miss_ && miss_->blame == Blame::request) break;
  }
  return failure();
}

std::optional<Completion> Errand::try_replica(Fleet::Visit& visit) {
  const auto info = guard([&] { return visit.open(cancel_); });
  if (info && !text_.empty() && !interchangeable(origin_, *info)) return std::nullopt;
  if (attempts_++ != 0) fleet_.count_failover(!text_.empty());
  ++route_.attempts;
  route_.endpoint = visit.name();
  audience_.announce(route_);
  if (!info) {
    // Whatever keeps an endpoint from opening, it is not the request.
    const bool too_large = info.error().code == ErrorCode::out_of_memory;
    note_miss(visit, {info.error()}, too_large ? Blame::refusal : Blame::replica);
    return std::nullopt;
  }
  if (text_.empty()) origin_ = *info;

  Completion outcome = generate(visit);
  if (!outcome.status) {
    Blame blame = blame_for(outcome.status.error().code);
    if (blame == Blame::suspicion && visit.local()) blame = Blame::replica;
    // An engine that could not make tokens of it, as for want of a chat template, is still sound.
    const bool never_began = visit.local() && outcome.prompt_tokens == 0;
    if (blame == Blame::replica && never_began) blame = Blame::refusal;
    note_miss(visit, std::move(outcome), blame);
    return std::nullopt;
  }
  blame_suspects();
  if (delivery_ == Delivery::whole) audience_.release(text_);
  outcome.text = std::move(text_);
  const bool cut = outcome.finish == Finish::length || outcome.finish == Finish::repetition;
  if (!cut) outcome.finish = Finish::stop;
  visit.answered(outcome);
  return outcome;
}

Completion Errand::generate(Fleet::Visit& visit) {
  std::stop_source attempt;
  const std::stop_callback link(cancel_, [&] { attempt.request_stop(); });
  Status trouble;  // Kept here, since an exception must not pass through an endpoint.
  received_ = 0;
  request_.options.cancel = attempt.get_token();
  request_.options.on_text = [&](std::string_view piece) {
    if (trouble) trouble = guard([&] { receive(visit, piece); });
    if (!trouble) attempt.request_stop();
  };
  auto result = guard([&] { return visit.generate(request_); });
  Completion outcome = result ? *std::move(result)
                              : Completion{Error{ErrorCode::unavailable, result.error().message}};
  if (trouble && outcome.status) {
    trouble = guard([&] {
      if (outcome.text.size() > received_) {
        receive(visit, std::string_view(outcome.text).substr(received_));
      }
      if (received_ < text_.size()) fail_as_different();
    });
  }
  if (!trouble) outcome.status = std::move(trouble);
  return outcome;
}

// The bytes that a replay skips are compared, so a replica that is not what it claims to be ends
// the reply with an error rather than with a text that no model wrote.
void Errand::receive(Fleet::Visit& visit, std::string_view piece) {
  if (piece.empty()) return;
  if (received_ == 0) {
    visit.first_text();
    blame_suspects();
    if (delivery_ == Delivery::whole) audience_.begin_text();
  }
  const std::size_t known = std::min(piece.size(), text_.size() - received_);
  if (text_.compare(received_, known, piece.substr(0, known)) != 0) fail_as_different();
  text_ += piece.substr(known);
  received_ += piece.size();
  if (streams()) audience_.release(piece.substr(known));
}

void Errand::note_miss(Fleet::Visit& visit, Completion outcome, Blame blame) {
  if (cancel_.stop_requested()) return;
  const bool failed = blame == Blame::replica || blame == Blame::suspicion;
  if (failed) {
    outcome.status =
        Error{ErrorCode::unavailable, format_text("the endpoint {} failed: {}", quote(visit.name()),
                                                  outcome.status.error().message)};
  }
  if (blame == Blame::replica) visit.failed(outcome.status.error());
  if (blame == Blame::suspicion) suspicion_ = outcome.status.error();
  // A replica that was reached says more than one that was not. But once text is out, what matters
  // is what broke it off.
  const bool broken_off = streams() && !text_.empty();
  if (miss_ && blame != Blame::request && (broken_off ? broke_ : failed)) return;
  broke_ = broken_off;
  miss_ = {std::move(outcome), blame};
}

// Servers answer some bad requests as they do a fault of their own. Were those counted, one client
// could pause a model for all. So they count only when another replica takes the same request.
void Errand::blame_suspects() {
  for (const auto& [visit, error] : std::exchange(suspects_, {})) visit->failed(error);
}

Completion Errand::failure() {
  if (cancel_.stop_requested()) fail(ErrorCode::cancelled, "cancelled");
  if (!miss_) {
    return {Error{ErrorCode::unavailable,
                  format_text("every endpoint of {} has failed repeatedly; try again shortly",
                              quote(route_.model))}};
  }
  Completion& outcome = miss_->outcome;
  outcome.finish = Finish::error;
  if (broke_ && miss_->blame != Blame::request) {
    outcome.status = Error{
        ErrorCode::unavailable,
        format_text("{}; no replica with the same fingerprint and settings could finish the reply",
                    outcome.status.error().message)};
  }
  return std::move(outcome);
}

}  // namespace drywood::router
