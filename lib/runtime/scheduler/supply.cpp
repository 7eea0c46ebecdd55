// Which prompts wait for pages from outside instead of being computed.
#include <algorithm>
#include <utility>

#include "scheduler/scheduler.hpp"

namespace drywood::scheduler {
namespace {

void set_waiting(Job& job, bool waiting) noexcept {
  if (std::exchange(job.supply.waiting, waiting) != waiting) job.enter(job.phase);
}

// A job that has asked for the page that this one needs next. At least half of what it lacks must
// be common to both, or a short prompt would wait as long as a long one can afford to.
const Job* leader_of(const Job& job, std::span<Job* const> running) noexcept {
  const auto leader = std::ranges::find_if(running, [&](const Job* other) {
    if (!other->supply.order || other->next_page != job.next_page) return false;
    const auto rest = std::ranges::mismatch(other->tokens, job.tokens).in1;
    return std::cmp_less_equal(other->tokens.end() - rest, other->remaining() / 2);
  });
  return leader != running.end() ? *leader : nullptr;
}

}  // namespace

void Scheduler::follow_order(Job& job, Time now) noexcept {
  const KvConnector::Advice advice = job.supply.order->advise(job, cost_, now);
  if (advice.over) job.supply.order.reset();
  job.supply.meeting = advice.over ? SIZE_MAX : advice.meeting;
  const bool waits = !advice.over && advice.wait > 0;
  set_waiting(job, waits);
  if (waits) wake_time_ = std::min(wake_time_.value_or(now + advice.wait), now + advice.wait);
}

// Jobs with one prefix fetch it once: the later ones do as the first does until their ways part.
void Scheduler::consult_supplier(Time now) noexcept {
  wake_time_.reset();
  if (settings_.connector == nullptr) return;
  for (Job* job : queue_.running()) {
    if (job->supply.order) follow_order(*job, now);
  }
  for (Job* job : queue_.running()) {
    Supply& supply = job->supply;
    if (job->phase != Phase::prefill) continue;
    const std::size_t reach = job->sequence->size() + settings_.chunk + kv::page_tokens;
    const auto ahead = std::span(job->tokens).first(std::min(reach, job->tokens.size()));
    supply.horizon = std::min(job->sequence->end_of_gap(job->root, ahead), supply.meeting);
    if (supply.asked) continue;
    if (const Job* leader = leader_of(*job, queue_.running())) {
      set_waiting(*job, leader->supply.waiting);
      continue;
    }
    supply.asked = true;
    if (job->next_page) supply.order = settings_.connector->order(*job, cost_);
    if (supply.order) {
      follow_order(*job, now);
    } else {
      set_waiting(*job, false);
    }
  }
  if (wake_time_ && !deadlines_.empty()) {
    wake_time_ = std::min(*wake_time_, deadlines_.begin()->first);
  }
}

}  // namespace drywood::scheduler
