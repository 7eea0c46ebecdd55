#include "scheduler/scheduler.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace drywood::scheduler {

Scheduler::Scheduler(kv::PagePool& pool, const Settings& settings)
    : pool_(pool),
      settings_(settings),
      budget_tokens_(pool.groups().tokens_in(pool.capacity(), settings.chunk)),
      queue_(pool, settings_),
      sizer_(settings_, cost_),
      speculator_(pool, settings_, cost_) {
  batch_.reserve(settings.max_running);
  items_.reserve(settings.max_running);
}

void Scheduler::add(const Caller& caller, RequestParams params) noexcept {
  Status status = guard([&] { subscribe(caller, std::move(params)); });
  if (status) return;
  remove(caller.rank.id);
  caller.listener->on_end({std::move(status)});
}

// Wherever this throws, `remove` can undo what it did.
void Scheduler::subscribe(const Caller& caller, RequestParams params) {
  if (params.prompt.size() > budget_tokens_) {
    const std::size_t pages = pool_.groups().pages_for(params.prompt.size(), settings_.chunk);
    fail(ErrorCode::out_of_memory,
         "the prompt of {} tokens needs {} bytes of KV pages, but the whole budget is {}; shorten "
         "it or raise the KV memory",
         params.prompt.size(), pages * pool_.page_bytes(), pool_.capacity() * pool_.page_bytes());
  }
  const auto twin = mergeable_.find(params.merge_key);
  const bool merged = twin != mergeable_.end();
  const auto job =
      merged ? twin->second.lock() : std::make_shared<Job>(std::move(params), settings_.root);
  if (!merged) job->rank = caller.rank;

  Subscriber& added = subscribers_[caller.rank.id] = {caller, job, merged};
  job->subscribers.emplace(caller.rank, &added);
  if (caller.deadline) deadlines_.emplace(*caller.deadline, caller.rank.id);
  if (!merged) {
    queue_.add(*job);
    if (!job->params.merge_key.empty()) mergeable_.emplace(job->params.merge_key, job);
    return;
  }
  ++counts_.merged;
  counts_.cached_tokens += job->params.prompt.size();
  if (caller.rank < job->rank) queue_.rerank(*job, caller.rank);
  added.report_phase();
  for (std::size_t i = 0; i < job->released; ++i) caller.listener->on_output(job->outputs[i]);
}

void Scheduler::close_to_twins(Job& job) noexcept {
  const auto entry = mergeable_.find(job.params.merge_key);
  if (entry != mergeable_.end() && entry->second.lock().get() == &job) mergeable_.erase(entry);
}

void Scheduler::remove(std::uint64_t id) noexcept {
  const auto found = subscribers_.find(id);
  if (found == subscribers_.end()) return;
  const Caller& caller = found->second.caller;
  Job& job = *found->second.job;
  if (caller.deadline) deadlines_.erase({*caller.deadline, id});
  job.subscribers.erase(caller.rank);
  if (job.subscribers.empty()) {
    queue_.remove(job);
    close_to_twins(job);
  } else if (job.rank.id == id) {
    queue_.rerank(job, job.subscribers.begin()->first);
  }
  subscribers_.erase(found);
}

void Scheduler::end(std::uint64_t id, Status failure) noexcept {
  subscribers_.find(id)->second.caller.listener->on_end({std::move(failure)});
  remove(id);
}

void Scheduler::end(Job& job, const Ending& ending) noexcept {
  for (const auto& entry : job.subscribers) entry.second->caller.listener->on_end(ending);
  // The job goes with its last seat. Taking the first seat last saves ranking it anew.
  for (std::size_t left = job.subscribers.size(); left > 0; --left)
    remove(job.subscribers.rbegin()->first.id);
}

void Scheduler::expire(Time now) noexcept {
  while (!deadlines_.empty() && deadlines_.begin()->first <= now) {
    end(deadlines_.begin()->second, guard([] {
          fail(ErrorCode::deadline_exceeded,
               "the deadline passed before the reply was complete; allow more time or ask for "
               "fewer tokens");
        }));
  }
}

void Scheduler::admit(Time now) noexcept {
  while (Job* job = queue_.candidate()) {
    Status status = guard([&] {
      job->equip(pool_, settings_, budget_tokens_);
      speculator_.equip(*job);
    });
    if (!status) {
      end(*job, {std::move(status)});
    } else if (queue_.admit(*job)) {
      refuse_hopeless(*job, now);
    } else {
      return;
    }
  }
}

// Spares the other jobs a prefill that cannot end in time. A job that is alone always gets its try,
// so a model that has become too gloomy cannot refuse the very steps that would correct it.
// So does a job whose pages may come from outside.
void Scheduler::refuse_hopeless(Job& job, Time now) noexcept {
  if (queue_.running().size() == 1 || !cost_.calibrated()) return;
  if (settings_.connector != nullptr && job.next_page) return;
  const Time needed = cost_.predict(job.added_to({}, job.remaining()));
  auto next = job.subscribers.begin();
  for (std::size_t left = job.subscribers.size(); left > 0; --left) {
    const Caller& caller = (next++)->second->caller;
    if (!caller.deadline || needed / 2 <= *caller.deadline - now) continue;
    end(caller.rank.id, guard([&] {
          fail(ErrorCode::deadline_exceeded,
               "the prompt would take about {:.0f} ms, but the deadline is in {:.0f} ms; allow "
               "more time or shorten the prompt",
               needed, *caller.deadline - now);
        }));
  }
}

bool Scheduler::plan(Time now) noexcept {
  batch_.clear();
  shape_ = {};
  wake_time_.reset();
  expire(now);
  // This goes round again only if every job that had a chunk was preempted.
  while (batch_.empty() && !idle()) {
    for (Job* job : queue_.running()) {
      if (job->phase == Phase::prefill) queue_.catch_up(*job);
    }
    admit(now);
    consult_supplier(now);
    sizer_.size(queue_.running());
    const auto waits = [](const Job* job) { return job->supply.waiting; };
    if (wake_time_ && std::ranges::all_of(queue_.running(), waits)) break;
    queue_.reserve_chunks();
    for (Job* job : queue_.running()) {
      if (job->chunk == 0) continue;
      batch_.push_back(job);
      shape_ = job->added_to(shape_, job->chunk);
    }
  }
  list_items();
  return !batch_.empty();
}

void Scheduler::list_items() noexcept {
  items_.clear();
  for (Job* job : batch_) {
    items_.push_back({&*job->sequence,
                      std::span(job->tokens).subspan(job->sequence->size(), job->chunk),
                      job->chunk == job->remaining() ? 1 + job->draft.size : 0});
  }
}

// Beside a prompt no row is spare, and a first token would come later.
Time Scheduler::draft() noexcept {
  const auto decodes = [](const Job* job) { return job->phase == Phase::decode; };
  if (!std::ranges::all_of(queue_.running(), decodes)) return 0;
  const bool guesses = !speculator_.replay(batch_, shape_) && !settings_.drafters.empty();
  const Time spent = guesses ? speculator_.draft(batch_, shape_) : 0;
  list_items();
  return spent;
}

void Scheduler::sample(std::span<const float> logits) noexcept {
  for (std::size_t i = 0; i < batch_.size(); ++i) {
    batch_[i]->chosen.clear();
    batch_[i]->verdict = Verdict::none;
    if (items_[i].logits == 0) continue;
    batch_[i]->choose(logits, settings_);
    logits = logits.subspan(items_[i].logits * settings_.vocabulary);
  }
}

void Scheduler::fail_step(Status failure) noexcept {
  const Ending ending{std::move(failure)};
  for (Job* job : batch_) end(*job, ending);
}

Counts Scheduler::counts() const noexcept {
  Counts counts = counts_;
  counts.preemptions = queue_.preemptions();
  counts.cached_tokens += queue_.cached_tokens();
  return counts;
}

}  // namespace drywood::scheduler
