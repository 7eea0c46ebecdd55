#include "scheduler/scheduler.hpp"

#include <algorithm>
#include <tuple>

#include "base/error.hpp"
#include "sampling/logprob.hpp"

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
      sizer_(settings_, cost_) {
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
  for (const Output& output : job->outputs) caller.listener->on_output(output);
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
    const auto entry = mergeable_.find(&job);
    if (entry != mergeable_.end() && entry->first == &job) mergeable_.erase(entry);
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
    if (Status status = guard([&] { job->equip(pool_, settings_.vocabulary, budget_tokens_); });
        !status) {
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
void Scheduler::refuse_hopeless(Job& job, Time now) noexcept {
  if (roster_.running().size() == 1 || !cost_.calibrated()) return;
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

std::span<const Item> Scheduler::plan(Time now) noexcept {
  batch_.clear();
  items_.clear();
  shape_ = {};
  expire(now);
  // This goes round again only if every job that had a chunk was preempted.
  while (batch_.empty() && !idle()) {
    for (Job* job : roster_.running()) {
      if (job->phase == Phase::prefill) roster_.catch_up(*job);
    }
    admit(now);
    sizer_.size(roster_.running());
    roster_.reserve_chunks();
    for (Job* job : roster_.running()) {
      if (job->chunk == 0) continue;
      const std::size_t position = job->sequence->size();
      const bool logits = job->chunk == job->remaining();
      batch_.push_back(job);
      items_.push_back(
          {&*job->sequence, std::span(job->tokens).subspan(position, job->chunk), logits ? 1U : 0});
      shape_ = job->added_to(shape_, job->chunk);
    }
  }
  return items_;
}

void Scheduler::sample(std::span<const float> logits) noexcept {
  for (std::size_t i = 0; i < batch_.size(); ++i) {
    Job& job = *batch_[i];
    job.chosen.reset();
    if (items_[i].logits == 0) continue;
    const auto row = logits.first(settings_.vocabulary);
    logits = logits.subspan(settings_.vocabulary);
    job.chosen = guard([&] {
      const Token token = unwrap(job.sampler->sample(row, job.tokens));
      // Every row is hashed, since a stop string may make any of them a caller's last.
      return Output{token, job.work.logprobs ? log_probability(row, token) : 0,
                    hash64(std::as_bytes(row))};
    });
  }
}

void Scheduler::complete(Time elapsed) noexcept {
  cost_.observe(shape_, elapsed);
  ++counts_.steps;
  for (Job* job : batch_) {
    if (job->phase == Phase::prefill) counts_.prefill_tokens += job->chunk;
    roster_.computed(*job);
    if (!job->chosen) continue;
    if (Status status = guard([&] { accept(*job, unwrap(std::move(*job->chosen))); }); !status) {
      end(*job, {std::move(status)});
    }
  }
}

void Scheduler::accept(Job& job, const Output& output) {
  if (job.phase != Phase::decode) job.enter(Phase::decode);
  const Work& work = job.work;
  const bool stopped =
      work.max_tokens != 0 &&
      std::count(work.stop_tokens.begin(), work.stop_tokens.end(), output.token) != 0;
  if (!stopped && work.max_tokens != 0) {
    job.tokens.push_back(output.token);
    job.outputs.push_back(output);
    ++counts_.generated_tokens;
    for (const auto& entry : job.seats) entry.second->caller.listener->on_output(output);
  }
  if (stopped || job.outputs.size() == work.max_tokens) {
    end(job, {Status(), stopped, output.logits_hash});
  } else if (job.tokens.size() > job.max_size) {
    fail(ErrorCode::out_of_memory,
         "the prompt and the reply have outgrown the KV budget of {} bytes, which holds {} tokens; "
         "ask for fewer tokens or raise the KV memory",
         pool_.capacity() * pool_.page_bytes(), job.max_size);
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
