#include "engine/reply_impl.hpp"

#include <algorithm>
#include <utility>

#include "base/error.hpp"

namespace drywood {
namespace {

// Room for text is made at this rate: about twice that of English prose.
constexpr std::size_t reserved_bytes_per_token = 8;
// Text is never in a string's inline buffer, which would not stay in place when it is outgrown.
constexpr std::size_t least_text_capacity = sizeof(std::string);

template <class Body>
Status call_host(std::string_view name, const Body& body) noexcept {
  const Status thrown = guard(body);
  if (thrown) return {};
  return guard([&] {
    fail(ErrorCode::internal, "the {} callback threw {}", name, quote(thrown.error().message));
  });
}

// The endpoint's split, as far as it fits the time that this caller waited. The rest of that, such
// as the network and attempts that were thrown away, counts as `queue`.
Timings fit_timings(const Timings& reported, Timings measured) noexcept {
  if (reported.prefill + reported.decode <= Milliseconds()) return measured;
  measured.queue += measured.io + measured.prefill + measured.decode;
  for (const auto part : {&Timings::decode, &Timings::prefill, &Timings::io}) {
    measured.*part = std::min(measured.queue, std::max(Milliseconds(), reported.*part));
    measured.queue -= measured.*part;
  }
  return measured;
}

}  // namespace

using detail::ReplyImpl;
using engine::Lock;

ReplyImpl::ReplyImpl(std::shared_ptr<engine::Hub> hub, GenerateOptions& options)
    : hub_(std::move(hub)),
      tenant_(options.tenant),
      callbacks_{std::exchange(options.on_text, nullptr), std::exchange(options.on_done, nullptr)},
      has_on_text_(callbacks_.on_text),
      has_callbacks_(callbacks_.on_text || callbacks_.on_done) {}

void ReplyImpl::enlist(const Lock& /*lock*/) {
  engine::ReplyList node{shared_from_this()};
  ++hub_->live_by_tenant[tenant_];
  place_ = node.begin();
  hub_->live.splice(hub_->live.end(), node);
  id_ = hub_->submitted;
  ++hub_->queued;
}

void ReplyImpl::watch(const std::stop_token& token) noexcept {
  canceller_.emplace(token, Canceller{this});
}

void ReplyImpl::begin(const scheduler::Work& work, std::size_t dropped_messages) {
  const Lock lock(hub_->mutex);
  if (ended_) return;
  completion_.prompt_tokens = work.prompt.size();
  completion_.seed = *work.sampling.seed;
  dropped_messages_ = dropped_messages;
  logprobs_ = work.logprobs;
  const std::size_t outputs = scheduler::reserved_outputs(work);
  completion_.tokens.reserve(outputs);
  if (logprobs_) completion_.logprobs.reserve(outputs);
  completion_.text.reserve(least_text_capacity + outputs * reserved_bytes_per_token);
}

void ReplyImpl::charge_phase() noexcept {
  Timings& timings = completion_.timings;
  const auto now = engine::Clock::now();
  const Milliseconds spent = now - std::exchange(phase_start_, now);
  switch (phase_) {
    case scheduler::Phase::queued: timings.queue += spent; break;
    case scheduler::Phase::io: timings.io += spent; break;
    case scheduler::Phase::prefill: timings.prefill += spent; break;
    case scheduler::Phase::decode: timings.decode += spent; break;
  }
}

void ReplyImpl::enter(scheduler::Phase phase, std::size_t cached_tokens) noexcept {
  const Lock lock(hub_->mutex);
  if (ended_) return;
  charge_phase();
  if (phase_ == scheduler::Phase::queued) --hub_->queued;
  if (phase == scheduler::Phase::queued) ++hub_->queued;
  phase_ = phase;
  completion_.cached_tokens = cached_tokens;
  Milliseconds& first_token = completion_.timings.first_token;
  if (phase == scheduler::Phase::decode && first_token == Milliseconds()) {
    first_token = phase_start_ - submitted_;
  }
}

// Text that was handed out never moves, so reading copies nothing and cannot fail.
void ReplyImpl::make_room(std::size_t bytes) {
  std::string& text = completion_.text;
  if (text.capacity() >= least_text_capacity && bytes <= text.capacity() - text.size()) return;
  std::string larger;
  larger.reserve(least_text_capacity + 2 * (text.size() + bytes));
  larger += text;
  outgrown_.push_back(std::move(text));
  text = std::move(larger);
}

void ReplyImpl::append(const scheduler::Output* output, std::string_view text) {
  const Lock lock(hub_->mutex);
  if (ended_) return;
  make_room(text.size());
  if (output != nullptr) {
    completion_.tokens.push_back(output->token);
    if (logprobs_) completion_.logprobs.push_back(output->logprob);
    completion_.logits_hash = output->logits_hash;
    completion_.drafted_tokens += output->drafted;
    completion_.accepted_tokens += output->accepted ? 1 : 0;
  }
  if (text.empty()) return;
  completion_.text += text;
  announce();
}

void ReplyImpl::announce() noexcept {
  if (ended_ ? has_callbacks_ : has_on_text_) hub_->callbacks->post(shared_from_this(), delivery_);
  signal().notify_all();
}

void ReplyImpl::conclude(Finish finish, Status status) noexcept {
  if (std::exchange(ended_, true)) return;
  charge_phase();
  completion_.finish = finish;
  completion_.status = std::move(status);
  settled_ = !has_on_text_ || !completion_.status;
  closed_ = !has_callbacks_;
  ++hub_->finished;
  if (place_) {
    if (phase_ == scheduler::Phase::queued) --hub_->queued;
    const auto count = hub_->live_by_tenant.find(tenant_);
    if (--count->second == 0) hub_->live_by_tenant.erase(count);
    hub_->ended.splice(hub_->ended.end(), hub_->live, *place_);
    hub_->changed.notify_all();
  }
  announce();
}

void ReplyImpl::succeed(Finish finish, std::uint64_t logits_hash) noexcept {
  const Lock lock(hub_->mutex);
  if (!ended_) completion_.logits_hash = logits_hash;
  conclude(finish, {});
}

void ReplyImpl::set_route(Route route, std::uint64_t seed) noexcept {
  const Lock lock(hub_->mutex);
  if (ended_) return;
  completion_.route = std::move(route);
  completion_.seed = seed;
}

void ReplyImpl::adopt(Completion outcome) noexcept {
  const Lock lock(hub_->mutex);
  if (ended_) return;
  charge_phase();
  outcome.timings = fit_timings(outcome.timings, completion_.timings);
  outcome.seed = completion_.seed;
  outcome.route = std::move(completion_.route);
  outcome.text.swap(completion_.text);
  completion_ = std::move(outcome);
  conclude(completion_.finish, std::move(completion_.status));
}

Route ReplyImpl::route() const {
  hub_->owner.require("Reply");
  const Lock lock(hub_->mutex);
  return completion_.route;
}

void ReplyImpl::end(Status failure) noexcept { end(Lock(hub_->mutex), std::move(failure)); }

void ReplyImpl::end(const Lock& /*lock*/, Status failure) noexcept {
  conclude(Finish::error, std::move(failure));
}

void ReplyImpl::cancel() noexcept {
  if (!hub_->owner.inherited()) cancel(Lock(hub_->mutex));
}

void ReplyImpl::cancel(const Lock& /*lock*/) noexcept {
  // The message fits a string's inline buffer, so this cannot fail.
  conclude(Finish::cancelled, Error{ErrorCode::cancelled, "cancelled"});
  settled_ = true;  // Also where it had ended, but `on_text` is still at work.
}

void ReplyImpl::deliver() noexcept {
  Lock lock(hub_->mutex);
  if (closed_) return;
  calling_ = std::this_thread::get_id();
  deliver_text(lock);
  if (ended_ && !closed_) {
    settled_ = true;
    lock.unlock();
    if (callbacks_.on_done) {
      const Status status = call_host("on_done", [&] { callbacks_.on_done(completion_); });
      if (!status) hub_->log(LogLevel::warning, status.error().message);
    }
    lock.lock();
  }
  if (ended_) close(lock);
  calling_ = {};
  if (closed_) signal().notify_all();
}

void ReplyImpl::deliver_text(Lock& lock) noexcept {
  while (has_on_text_ && !closed_ && delivered_ < completion_.text.size()) {
    const auto piece = std::string_view(completion_.text).substr(delivered_);
    delivered_ += piece.size();
    lock.unlock();
    Status status = call_host("on_text", [&] { callbacks_.on_text(piece); });
    lock.lock();
    if (status) continue;
    if (!ended_) {
      end(lock, std::move(status));
    } else if (!settled_) {
      completion_.finish = Finish::error;
      completion_.status = std::move(status);
    }
    return;
  }
}

// What the callbacks captured may be the last engine or this very reply, so they go with no lock
// held, and never on one of the threads that an engine must join.
void ReplyImpl::close(Lock& lock) noexcept {
  lock.unlock();
  callbacks_ = {};
  lock.lock();
  closed_ = true;
}

// Whether waiting for the running callback would never end: it is this thread's caller, or it waits
// for a reply whose callback is, and so on.
bool ReplyImpl::callback_awaits_this_thread() const noexcept {
  const ReplyImpl* reply = this;
  for (const engine::Waiter* hops = hub_->waiters;; hops = hops->next) {
    if (reply->calling_ == std::this_thread::get_id()) return true;
    const engine::Waiter* waiter = hub_->waiters;
    while (waiter != nullptr && waiter->thread != reply->calling_) waiter = waiter->next;
    if (waiter == nullptr || hops == nullptr) return false;
    reply = waiter->reply;
  }
}

template <class Ready>
void ReplyImpl::await(Lock& lock, bool may_work, const Ready& ready) noexcept {
  engine::Hub& hub = *hub_;
  may_work = may_work && hub.stepped;
  while (!ready()) {
    if (may_work && !ended_ && !hub.stepping) {
      if (!hub.await_pages(lock)) hub.step(lock);
    } else if (may_work && !hub.callbacks->empty()) {
      hub.run_callbacks(lock);
    } else {
      engine::Waiter self{std::this_thread::get_id(), this, hub.waiters};
      hub.waiters = &self;
      signal().wait(lock);
      engine::Waiter** link = &hub.waiters;
      while (*link != &self) link = &(*link)->next;
      *link = self.next;
    }
  }
}

std::string_view ReplyImpl::read(bool may_wait) noexcept {
  if (hub_->owner.inherited()) return {};
  Lock lock(hub_->mutex);
  if (may_wait) await(lock, true, [&] { return read_ < completion_.text.size() || over(); });
  const auto piece = std::string_view(completion_.text).substr(read_);
  read_ += piece.size();
  return piece;
}

bool ReplyImpl::done() const noexcept {
  if (hub_->owner.inherited()) return true;
  const Lock lock(hub_->mutex);
  return over();
}

const Completion& ReplyImpl::wait() noexcept {
  if (hub_->owner.inherited()) {
    // The message fits a string's inline buffer, so this cannot fail.
    static const Completion forked{Error{ErrorCode::unavailable, "used after fork"}};
    return closed_ ? completion_ : forked;
  }
  Lock lock(hub_->mutex);
  await(lock, true, [&] { return over(); });
  settled_ = true;
  return completion_;
}

void ReplyImpl::abandon() noexcept {
  if (hub_->owner.inherited()) return;
  canceller_.reset();
  Lock lock(hub_->mutex);
  cancel(lock);
  closed_ = true;
  signal().notify_all();
  await(lock, false,
        [&] { return calling_ == std::thread::id() || callback_awaits_this_thread(); });
  if (calling_ == std::thread::id()) close(lock);
}

const Completion* ReplyImpl::outcome() const noexcept {
  const Lock lock(hub_->mutex);
  return settled_ ? &completion_ : nullptr;
}

}  // namespace drywood
