#include "scheduler/scheduler.hpp"

#include <algorithm>
#include <tuple>

#include "base/error.hpp"

namespace drywood::scheduler {
namespace {

bool repeatable(const Work& work) noexcept {
  return work.seeded || *work.sampling.temperature == 0;
}

// The hash leads, so that long prompts are compared only when they are equal.
auto merge_key(const Job& job) noexcept {
  const Work& work = job.work;
  const SamplingOptions& sampling = work.sampling;
  return std::tuple_cat(std::tuple(job.prompt_hash, work.seeded ? sampling.seed : std::nullopt),
                        std::tie(work.tenant, work.max_tokens, sampling.temperature, sampling.top_k,
                                 sampling.top_p, sampling.min_p, sampling.repetition_penalty,
                                 work.stop_tokens, work.stop, work.logprobs, work.prompt));
}

}  // namespace

bool Scheduler::ByWork::operator()(const Job* a, const Job* b) const noexcept {
  return merge_key(*a) < merge_key(*b);
}

Scheduler::Scheduler(kv::PagePool& pool, const Settings& settings)
    : pool_(pool),
      settings_(settings),
      budget_tokens_(pool.groups().tokens_in(pool.capacity(), settings.chunk)),
      roster_(pool, settings_),
      sizer_(settings_, cost_),
      speculator_(pool, settings_, cost_) {
  batch_.reserve(settings.max_running);
  items_.reserve(settings.max_running);
}

void Scheduler::add(const Caller& caller, Work work) noexcept {
  Status status = guard([&] { seat(caller, std::move(work)); });
  if (status) return;
  remove(caller.rank.id);
  caller.listener->on_end({std::move(status)});
}

// Wherever this throws, `remove` can undo what it did.
void Scheduler::seat(const Caller& caller, Work work) {
  if (work.prompt.size() > budget_tokens_) {
    const std::size_t pages = pool_.groups().pages_for(work.prompt.size(), settings_.chunk);
    fail(ErrorCode::out_of_memory,
         "the prompt of {} tokens needs {} bytes of KV pages, but the whole budget is {}; shorten "
         "it or raise the KV memory",
         work.prompt.size(), pages * pool_.page_bytes(), pool_.capacity() * pool_.page_bytes());
  }
  auto job = std::make_shared<Job>(std::move(work), settings_.root);
  job->rank = caller.rank;
  const bool may_merge = settings_.merge && repeatable(job->work);
  const auto twin = may_merge ? mergeable_.find(job.get()) : mergeable_.end();
  const bool merged = twin != mergeable_.end();
  if (merged) job = twin->second.lock();

  Seat& added = seats_[caller.rank.id] = {caller, job, merged};
  job->seats.emplace(caller.rank, &added);
  if (caller.deadline) deadlines_.emplace(*caller.deadline, caller.rank.id);
  if (!merged) {
    roster_.add(*job);
    if (may_merge) mergeable_.emplace(job.get(), job);
    return;
  }
  ++counts_.merged;
  counts_.cached_tokens += job->work.prompt.size();
  if (caller.rank < job->rank) roster_.rerank(*job, caller.rank);
  added.report_phase();
  for (std::size_t i = 0; i < job->released; ++i) caller.listener->on_output(job->outputs[i]);
}

void Scheduler::close_to_twins(Job& job) noexcept {
  const auto entry = mergeable_.find(&job);
  if (entry != mergeable_.end() && entry->first == &job) mergeable_.erase(entry);
}

void Scheduler::remove(std::uint64_t id) noexcept {
  const auto found = seats_.find(id);
  if (found == seats_.end()) return;
  const Caller& caller = found->second.caller;
  Job& job = *found->second.job;
  if (caller.deadline) deadlines_.erase({*caller.deadline, id});
  job.seats.erase(caller.rank);
  if (job.seats.empty()) {
    roster_.remove(job);
    close_to_twins(job);
  } else if (job.rank.id == id) {
    roster_.rerank(job, job.seats.begin()->first);
  }
  seats_.erase(found);
}

void Scheduler::end(std::uint64_t id, Status failure) noexcept {
  seats_.find(id)->second.caller.listener->on_end({std::move(failure)});
  remove(id);
}

void Scheduler::end(Job& job, const Ending& ending) noexcept {
  for (const auto& entry : job.seats) entry.second->caller.listener->on_end(ending);
  // The job goes with its last seat. Taking the first seat last saves ranking it anew.
  for (std::size_t left = job.seats.size(); left > 0; --left) remove(job.seats.rbegin()->first.id);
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
  while (Job* job = roster_.candidate()) {
    Status status = guard([&] {
      job->equip(pool_, settings_, budget_tokens_);
      speculator_.equip(*job);
    });
    if (!status) {
      end(*job, {std::move(status)});
    } else if (roster_.admit(*job)) {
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
  if (roster_.running().size() == 1 || !cost_.calibrated()) return;
  if (settings_.supplier != nullptr && job.next_page) return;
  const Time needed = cost_.predict(job.added_to({}, job.remaining()));
  auto next = job.seats.begin();
  for (std::size_t left = job.seats.size(); left > 0; --left) {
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
    for (Job* job : roster_.running()) {
      if (job->phase == Phase::prefill) roster_.catch_up(*job);
    }
    admit(now);
    consult_supplier(now);
    sizer_.size(roster_.running());
    const auto waits = [](const Job* job) { return job->supply.waiting; };
    if (wake_time_ && std::ranges::all_of(roster_.running(), waits)) break;
    roster_.reserve_chunks();
    for (Job* job : roster_.running()) {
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
  if (!std::ranges::all_of(roster_.running(), decodes)) return 0;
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
  counts.preemptions = roster_.preemptions();
  counts.cached_tokens += roster_.cached_tokens();
  return counts;
}

}  // namespace drywood::scheduler
