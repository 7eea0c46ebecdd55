#include "reply/reply_registry.hpp"

#include <algorithm>
#include <unordered_map>
#include <utility>
#include <vector>

#include "base/error.hpp"
#include "base/tenant.hpp"
#include "reply/reply_impl.hpp"

namespace drywood {
namespace {

// Another starts only when all of them are inside a callback.
constexpr std::size_t max_callback_threads = 256;

/// Keeps only the replies whose owner has the most. Among equal owners it takes the first.
template <class OwnerOf>
void keep_largest(std::vector<const detail::ReplyImpl*>& replies, const OwnerOf& owner_of) {
  std::unordered_map<std::string_view, std::size_t> counts;
  for (const auto* reply : replies) ++counts[owner_of(reply->tenant())];
  const auto count = [&](const auto* reply) { return counts[owner_of(reply->tenant())]; };
  const std::string_view largest =
      owner_of((*std::ranges::max_element(replies, {}, count))->tenant());
  std::erase_if(replies, [&](const auto* reply) { return owner_of(reply->tenant()) != largest; });
}

}  // namespace

ReplyRegistry::ReplyRegistry(bool host_steps, LogSink log, std::shared_ptr<const Clock> clock)
    : host_steps_(host_steps),
      log_(std::move(log)),
      clock_(std::move(clock)),
      callbacks_(std::make_shared<TaskQueue>(host_steps ? 0 : max_callback_threads)) {}

void ReplyRegistry::open(Step step) {
  host_step_ = std::move(step);
  callbacks_->open();
}

bool ReplyRegistry::step_due() const noexcept {
  return has_news_ || next_step_.at <= clock_->now();
}

void ReplyRegistry::take_step(Lock& lock, const Step& step) noexcept {
  stepping_ = true;
  has_news_ = false;
  lock.unlock();
  const NextStep next = step();
  lock.lock();
  next_step_ = next;
  stepping_ = false;
  changed_.notify_all();
}

void ReplyRegistry::run(const Step& step) noexcept {
  Lock lock(mutex_);
  while (!closing_) {
    if (step_due()) {
      take_step(lock, step);
    } else {
      clock_->wait_until(changed_, lock, next_step_.at);
    }
  }
}

void ReplyRegistry::run_callbacks(Lock& lock) noexcept {
  lock.unlock();
  callbacks_->drain();
  lock.lock();
}

// Callbacks run after the step and not in it, so that they may step, wait, or destroy the engine.
bool ReplyRegistry::step_once() noexcept {
  Lock lock(mutex_);
  changed_.wait(lock, [&] { return !stepping_; });
  if (!closing_) take_step(lock, host_step_);
  if (next_step_.rest && !has_news_) clock_->wait_until(changed_, lock, next_step_.at);
  run_callbacks(lock);
  const auto goes_on = [](const auto& reply) { return !reply->paused_; };
  return std::ranges::any_of(live_, goes_on) || !ended_.empty() || !callbacks_->empty();
}

bool ReplyRegistry::work_for_host(Lock& lock, bool may_step) noexcept {
  const bool steps = may_step && !stepping_ && !closing_ && step_due();
  if (steps) take_step(lock, host_step_);
  if (callbacks_->empty()) return steps;
  run_callbacks(lock);
  return true;
}

void ReplyRegistry::notify() noexcept {
  const Lock lock(mutex_);
  has_news_ = true;
  changed_.notify_all();
}

// The newcomer leads the list, and so is itself chosen unless another tenant has two more than its
// own. A reply that has had a token is never displaced.
detail::ReplyImpl* ReplyRegistry::displaced_by(const detail::ReplyImpl& newcomer) const {
  std::vector<const detail::ReplyImpl*> newest_first{&newcomer};
  for (const auto& reply : live_) {
    if (reply->priorities().first <= newcomer.priorities().first)
      newest_first.push_back(reply.get());
  }
  std::reverse(newest_first.begin() + 1, newest_first.end());
  keep_largest(newest_first, tenant_group);
  keep_largest(newest_first, tenant_share);
  if (newest_first.front() == &newcomer) return nullptr;
  std::erase_if(newest_first, [](const auto* reply) { return reply->begun_; });
  if (newest_first.empty()) return nullptr;
  return (*std::ranges::min_element(newest_first, {}, &detail::ReplyImpl::priorities))
      ->place_.value()
      ->get();
}

bool ReplyRegistry::admit(detail::ReplyImpl& reply, std::size_t limit) {
  const Lock lock(mutex_);
  if (live_.size() >= limit) {
    detail::ReplyImpl* const displaced = displaced_by(reply);
    if (displaced == nullptr) return false;
    displaced->conclude(Finish::error,
                        Error{ErrorCode::busy,
                              "the queue is full, and this request's place went to a tenant that "
                              "had fewer; try again later"});
  }
  reply.place_ = live_.insert(live_.end(), reply.shared_from_this());
  reply.id_ = ++counts_.submitted;
  ++counts_.queued;
  return true;
}

void ReplyRegistry::retire(ReplyList::iterator place) noexcept {
  ended_.splice(ended_.end(), live_, place);
  has_news_ = true;
  changed_.notify_all();
}

ReplyList ReplyRegistry::take_ended() noexcept {
  const Lock lock(mutex_);
  return std::exchange(ended_, {});
}

void ReplyRegistry::note_pause() noexcept {
  has_news_ = has_pause_news_ = true;
  changed_.notify_all();
}

bool ReplyRegistry::take_pause_news() noexcept {
  const Lock lock(mutex_);
  return std::exchange(has_pause_news_, false);
}

ReplyRegistry::Counts ReplyRegistry::counts() const noexcept {
  const Lock lock(mutex_);
  Counts counts = counts_;
  counts.live = live_.size();
  return counts;
}

void ReplyRegistry::close() noexcept {
  Lock lock(mutex_);
  closing_ = has_news_ = true;
  while (!live_.empty()) live_.front()->conclude_cancelled();
  changed_.notify_all();
  changed_.wait(lock, [&] { return !stepping_; });
}

void ReplyRegistry::log(LogLevel level, std::string_view line) const noexcept {
  // If the log throws, there is nowhere to report that.
  if (log_) static_cast<void>(guard([&] { log_(level, line); }));
}

}  // namespace drywood
