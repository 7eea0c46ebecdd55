#include "reply/reply_impl.hpp"

#include <algorithm>
#include <utility>

#include "base/access.hpp"
#include "base/error.hpp"

namespace drywood {
namespace {

template <class Body>
Status call_host(std::string_view name, const Body& body) noexcept {
  const Status thrown = guard(body);
  if (thrown) return {};
  return guard([&] {
    fail(ErrorCode::internal, "the {} callback threw {}", name, quote(thrown.error().message));
  });
}

// Takes the times that an endpoint reported, as far as they fit the time that this caller waited.
// The rest, such as the network and attempts that were thrown away, counts as `queue`.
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

ReplyImpl::ReplyImpl(std::shared_ptr<ReplyRegistry> registry, GenerateOptions& options)
    : registry_(std::move(registry)),
      tenant_(options.tenant),
      priorities_(options.priority, options.tenant_priority),
      submitted_(registry_->clock().now()),
      callbacks_{std::exchange(options.on_text, nullptr), std::exchange(options.on_done, nullptr),
                 std::exchange(options.on_event, nullptr)},
      has_on_text_(callbacks_.on_text),
      has_on_event_(callbacks_.on_event),
      has_callbacks_(has_on_text_ || has_on_event_ || callbacks_.on_done ||
                     options.process_logits) {
  if (!options.process_logits) return;
  host_processor_ = std::make_shared<HostProcessor>();
  host_processor_->function = std::move(options.process_logits);
  options.process_logits = [host = host_processor_](std::span<float> logits,
                                                    std::span<const Token> context) {
    const Lock lock(host->mutex);
    if (host->function) host->function(logits, context);
  };
}

void ReplyImpl::watch(const std::stop_token& token) noexcept {
  canceller_.emplace(token, Canceller{this});
}

void ReplyImpl::enter(Phase phase) noexcept {
  const Time now = registry_->clock().now();
  const Milliseconds spent(now - std::exchange(phase_start_, now));
  switch (phase_) {
    case Phase::queued: timings_.queue += spent; break;
    case Phase::io: timings_.io += spent; break;
    case Phase::prefill: timings_.prefill += spent; break;
    case Phase::decode: timings_.decode += spent; break;
  }
  if (phase_ == Phase::queued) --registry_->counts_.queued;
  if (phase == Phase::queued) ++registry_->counts_.queued;
  phase_ = phase;
  if (phase == Phase::decode && !std::exchange(begun_, true)) {
    timings_.first_token = Milliseconds(now - submitted_);
  }
}

void ReplyImpl::announce() noexcept {
  const bool calls = ended_ ? has_callbacks_ : has_undelivered();
  if (calls) registry_->callbacks_->post(shared_from_this(), delivery_);
  if (ended_ || event_waiters_ != 0 || registry_->host_steps_) signal().notify_all();
}

void ReplyImpl::conclude(Finish finish, Status status) noexcept {
  if (ended_) return;
  enter(phase_);
  last_entries_ = entries();
  ended_ = true;
  if (Status copied = guard([&] {
        if (log_) log_->unsubscribe(*this, completion_);
      });
      !copied) {
    last_entries_ = 0;
    finish = Finish::error;
    status = std::move(copied);
  }
  completion_.finish = finish;
  completion_.status = std::move(status);
  completion_.timings = fit_timings(completion_.timings, timings_);
  completion_.route.merged = merged_;
  if (merged_) completion_.cached_tokens = completion_.prompt_tokens;
  settled_ = !(has_on_text_ || has_on_event_) || !completion_.status;
  closed_ = !has_callbacks_;

  ReplyRegistry::Counts& counts = registry_->counts_;
  ++counts.finished;
  if (place_) {
    if (phase_ == Phase::queued) --counts.queued;
    registry_->retire(*place_);
  } else {
    ++counts.submitted;  // It was refused, and so has not been counted yet.
  }
  announce();
}

void ReplyImpl::conclude_cancelled() noexcept {
  // The message fits a string's inline buffer, so this cannot fail.
  conclude(Finish::cancelled, Error{ErrorCode::cancelled, "cancelled"});
  settled_ = true;  // Also where it had ended, but `on_text` is still at work.
}

void ReplyImpl::fail(Status failure) noexcept {
  const Lock lock(registry_->mutex_);
  conclude(Finish::error, std::move(failure));
}

void ReplyImpl::cancel() noexcept {
  if (registry_->process().inherited()) return;
  const Lock lock(registry_->mutex_);
  conclude_cancelled();
}

void ReplyImpl::set_paused(bool paused) noexcept {
  if (registry_->process().inherited()) return;
  const Lock lock(registry_->mutex_);
  paused_ = paused;
  if (log_ && !ended_) log_->update_pause();
}

bool ReplyImpl::has_undelivered() const noexcept {
  return (has_on_text_ && delivered_ < record().text.size()) ||
         (has_on_event_ && delivered_events_ < entries());
}

std::string_view ReplyImpl::advance(std::size_t& cursor) const noexcept {
  const std::string_view text = record().text;
  return text.substr(std::min(std::exchange(cursor, text.size()), text.size()));
}

void ReplyImpl::deliver() noexcept {
  Lock lock(registry_->mutex_);
  if (closed_) return;
  calling_ = std::this_thread::get_id();
  deliver_pieces(lock);
  if (ended_ && !closed_) {
    settled_ = true;
    lock.unlock();
    if (callbacks_.on_done) {
      const Status status = call_host("on_done", [&] { callbacks_.on_done(completion_); });
      if (!status) registry_->log(LogLevel::warning, status.error().message);
    }
    lock.lock();
  }
  if (ended_) close(lock);
  calling_ = {};
  if (closed_) signal().notify_all();
}

void ReplyImpl::deliver_pieces(Lock& lock) noexcept {
  while (!closed_ && has_undelivered()) {
    const bool is_event = has_on_event_ && delivered_events_ < entries();
    const ReplyEvent event = is_event ? log_->event(delivered_events_++, record())
                                      : ReplyEvent{.text = advance(delivered_)};
    lock.unlock();
    Status status = is_event ? call_host("on_event", [&] { callbacks_.on_event(event); })
                             : call_host("on_text", [&] { callbacks_.on_text(event.text); });
    lock.lock();
    if (status) continue;
    if (!ended_) {
      conclude(Finish::error, std::move(status));
    } else if (!settled_) {
      completion_.finish = Finish::error;
      completion_.status = std::move(status);
    }
    return;
  }
}

// The callbacks may have captured the last engine or this very reply. So they are destroyed with no
// lock held, and never on one of the threads that an engine must join.
void ReplyImpl::close(Lock& lock) noexcept {
  lock.unlock();
  callbacks_ = {};
  if (host_processor_) {
    decltype(HostProcessor::function) function;  // It is destroyed after the lock is released.
    const Lock waiting(host_processor_->mutex);
    function.swap(host_processor_->function);
  }
  lock.lock();
  closed_ = true;
}

// Whether waiting for the running callback would never end: it is this thread's caller, or it waits
// for a reply whose callback is, and so on.
bool ReplyImpl::callback_awaits_this_thread() const noexcept {
  const ReplyImpl* reply = this;
  for (const ReplyRegistry::Waiter* hops = registry_->waiters_;; hops = hops->next) {
    if (reply->calling_ == std::this_thread::get_id()) return true;
    const ReplyRegistry::Waiter* waiter = registry_->waiters_;
    while (waiter != nullptr && waiter->thread != reply->calling_) waiter = waiter->next;
    if (waiter == nullptr || hops == nullptr) return false;
    reply = waiter->reply;
  }
}

// Where the host steps the engine, a thread that waits does that work.
template <class Ready>
void ReplyImpl::await(Lock& lock, Awaited awaited, const Ready& ready, Time until) noexcept {
  ReplyRegistry& registry = *registry_;
  const bool works = registry.host_steps_ && awaited != Awaited::callbacks;
  const std::size_t each_event = awaited == Awaited::any_event ? 1 : 0;
  while (!ready() && (until == never || registry.clock().now() < until)) {
    if (works && registry.work_for_host(lock, !ended_)) continue;
    const bool next_to_step = works && !ended_ && !registry.stepping_;
    ReplyRegistry::Waiter self{std::this_thread::get_id(), this, registry.waiters_};
    registry.waiters_ = &self;
    event_waiters_ += each_event;
    registry.clock().wait_until(signal(), lock,
                                next_to_step ? std::min(until, registry.next_step_.at) : until);
    event_waiters_ -= each_event;
    ReplyRegistry::Waiter** link = &registry.waiters_;
    while (*link != &self) link = &(*link)->next;
    *link = self.next;
  }
}

std::string_view ReplyImpl::read(bool may_wait) noexcept {
  if (registry_->process().inherited()) return {};
  Lock lock(registry_->mutex_);
  const auto ready = [&] { return read_ < record().text.size() || over(); };
  if (may_wait) await(lock, Awaited::any_event, ready);
  return advance(read_);
}

std::optional<ReplyEvent> ReplyImpl::event(std::size_t index, Time limit) noexcept {
  if (registry_->process().inherited()) return ReplyEvent();
  Lock lock(registry_->mutex_);
  const auto ready = [&] { return index < entries() || ended_; };
  const Awaited awaited = index == SIZE_MAX ? Awaited::end : Awaited::any_event;
  await(lock, awaited, ready, registry_->clock().now() + limit);
  if (index >= entries()) return ended_ ? std::optional(ReplyEvent()) : std::nullopt;
  return log_->event(index, record());
}

bool ReplyImpl::ended() const noexcept {
  const Lock lock(registry_->mutex_);
  return ended_;
}

bool ReplyImpl::done() const noexcept {
  if (registry_->process().inherited()) return true;
  const Lock lock(registry_->mutex_);
  return over();
}

const Completion& ReplyImpl::wait() noexcept {
  if (registry_->process().inherited()) {
    // The message fits a string's inline buffer, so this cannot fail.
    static const Completion forked{Error{ErrorCode::unavailable, "used after fork"}};
    return closed_ ? completion_ : forked;
  }
  Lock lock(registry_->mutex_);
  await(lock, Awaited::end, [&] { return over(); });
  settled_ = true;
  return completion_;
}

Route ReplyImpl::route() const {
  registry_->process().require("Reply");
  const Lock lock(registry_->mutex_);
  Route route = record().route;
  route.merged = merged_;
  return route;
}

void ReplyImpl::abandon() noexcept {
  if (registry_->process().inherited()) return;
  canceller_.reset();
  Lock lock(registry_->mutex_);
  conclude_cancelled();
  closed_ = true;
  signal().notify_all();
  await(lock, Awaited::callbacks,
        [&] { return calling_ == std::thread::id() || callback_awaits_this_thread(); });
  if (calling_ == std::thread::id()) close(lock);
}

const Completion* ReplyImpl::outcome() const noexcept {
  const Lock lock(registry_->mutex_);
  return settled_ ? &completion_ : nullptr;
}

std::shared_ptr<ReplyImpl> make_reply(const std::shared_ptr<ReplyRegistry>& registry,
                                      GenerateOptions& options) noexcept {
  const auto made = guard([&] { return make_shared_in_process<ReplyImpl>(registry, options); });
  return made ? *made : nullptr;
}

Result<std::vector<Reply>> submit_many(const Request& request, std::size_t n,
                                       const std::function<Reply(Request)>& submit) {
  return guard([&] {
    constexpr std::size_t most = 128;
    if (n == 0 || n > most)
      fail(ErrorCode::invalid_argument, "n: expected 1 to {}, found {}", most, n);
    std::vector<Reply> replies;
    replies.reserve(n);
    for (std::size_t i = 0; i < n; ++i) {
      Request own = request;
      if (auto& seed = own.options.sampling.seed) *seed += i;
      replies.push_back(submit(std::move(own)));
    }
    return replies;
  });
}

Reply orphan_reply(const GenerateOptions& options, Status failure) noexcept {
  auto made = guard([&] {
    GenerateOptions copy = options;
    const auto registry = std::make_shared<ReplyRegistry>(true, nullptr);
    const auto reply = std::make_shared<ReplyImpl>(registry, copy);
    reply->fail(std::move(failure));
    registry->finish_callbacks();
    return Access::make<Reply>(reply);
  });
  return made ? *std::move(made) : Access::make<Reply>(nullptr);
}

}  // namespace drywood
