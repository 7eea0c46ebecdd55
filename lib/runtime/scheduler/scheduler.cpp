#include "scheduler/scheduler.hpp"

#include <algorithm>
#include <utility>

#include "base/error.hpp"

namespace drywood::scheduler {
namespace {

// If recomputing from the last boundary has failed this many times, the fault must lie in earlier
// memory.
constexpr std::size_t max_local_faults = 2;

bool faulty(const Job* job) noexcept { return job->check == CheckResult::failed; }

Status unrecovered_error(const Damage& damage) noexcept {
  return guard([&] {
    unwrap(damage.repair);
    fail(ErrorCode::corrupt,
         "the results failed their checks {} times in a row; cool the machine, check its power "
         "supply and memory, and verify the model",
         max_faults);
  });
}

void set_waiting(Job& job, bool waiting) noexcept {
  if (std::exchange(job.load.waiting, waiting) != waiting) job.set_phase(job.phase);
}

// Finds a job that is already loading the page that `job` needs next. At least half of what that
// job lacks must be common to both, or a short prompt would wait as long as a long one can afford
// to.
const Job* leader_of(const Job& job, std::span<Job* const> running) noexcept {
  const auto leader = std::ranges::find_if(running, [&](const Job* other) {
    if (!other->load.active || other->next_key != job.next_key) return false;
    const auto rest = std::ranges::mismatch(other->tokens, job.tokens).in1;
    return std::cmp_less_equal(other->tokens.end() - rest, other->remaining() / 2);
  });
  return leader != running.end() ? *leader : nullptr;
}

}  // namespace

Scheduler::Scheduler(kv::PagePool& pool, const Settings& settings)
    : pool_(pool),
      settings_(settings),
      budget_tokens_(pool.max_tokens(settings.chunk)),
      cost_(settings.expert_share),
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
    const std::size_t pages = pool_.pages_for(params.prompt.size(), settings_.chunk);
    fail(ErrorCode::out_of_memory,
         "the prompt of {} tokens needs {} bytes of KV pages, but the whole budget is {}; shorten "
         "it or raise the KV memory",
         params.prompt.size(), pages * pool_.page_bytes(), pool_.capacity() * pool_.page_bytes());
  }
  const auto existing = mergeable_.find(params.merge_key);
  const bool merged = existing != mergeable_.end();
  const auto job =
      merged ? existing->second.lock() : std::make_shared<Job>(std::move(params), settings_.root);
  if (!merged) job->rank = caller.rank;

  Subscriber& added =
      subscribers_[caller.rank.id] = {caller, job, merged, caller.listener->paused()};
  pauses_changed_ = pauses_changed_ || added.paused || (merged && job->tenant == nullptr);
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
  if (job->scores_released) caller.listener->on_prompt_logprobs(job->scores);
  for (std::size_t i = 0; i < job->released; ++i) caller.listener->on_output(job->outputs[i]);
}

void Scheduler::stop_merging(Job& job) noexcept {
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
    stop_merging(job);
  } else {
    pauses_changed_ = pauses_changed_ || job.subscribers.begin()->second->paused;
    if (job.rank.id == id) queue_.rerank(job, job.subscribers.begin()->first);
  }
  subscribers_.erase(found);
}

void Scheduler::update_pauses(bool news) noexcept {
  if (!std::exchange(pauses_changed_, false) && !news) return;
  for (auto& [id, subscriber] : subscribers_)
    subscriber.paused = subscriber.caller.listener->paused();
  for (auto entry = subscribers_.begin(); entry != subscribers_.end();) {
    const Subscriber& subscriber = (entry++)->second;
    Job& job = *subscriber.job;
    if (job.subscribers.begin()->second != &subscriber) continue;
    const bool paused =
        std::ranges::all_of(job.subscribers, [](const auto& own) { return own.second->paused; });
    if (paused && job.tenant != nullptr) queue_.pause(job);
    if (paused || job.tenant != nullptr) continue;
    if (Status status = guard([&] { queue_.add(job); }); !status) {
      end(job, {std::move(status)});
      entry = subscribers_.begin();  // Its other subscribers are gone too.
    }
  }
}

void Scheduler::end(std::uint64_t id, Status failure) noexcept {
  subscribers_.find(id)->second.caller.listener->on_end({std::move(failure)});
  remove(id);
}

void Scheduler::end(Job& job, const Ending& ending) noexcept {
  for (const auto& entry : job.subscribers) entry.second->caller.listener->on_end(ending);
  // Removing the last subscriber destroys the job. Remove the best-ranked one last, so that the job
  // is never reranked.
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
      job->allocate(pool_, settings_, budget_tokens_);
      speculator_.allocate(*job);
    });
    if (!status) {
      end(*job, {std::move(status)});
    } else if (queue_.admit(*job)) {
      refuse_if_too_slow(*job, now);
    } else {
      return;
    }
  }
}

// Fails the requests whose prefill cannot meet their deadline, so that it does not slow the other
// jobs. A job that runs alone is never refused: if the cost model overestimates, it could refuse
// every request and never get a measurement to correct it. Nor is a job refused whose pages may
// come from a store.
void Scheduler::refuse_if_too_slow(Job& job, Time now) noexcept {
  if (queue_.running().size() == 1 || !cost_.calibrated()) return;
  if (settings_.connector != nullptr && job.next_key) return;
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

void Scheduler::update_load(Job& job, Time now) noexcept {
  const KvConnector::LoadPlan next = job.load.active->update(job, cost_, now);
  if (next.over) job.load.active.reset();
  job.load.fetched_from = next.over ? SIZE_MAX : next.fetched_from;
  const bool waits = !next.over && next.wait > 0;
  set_waiting(job, waits);
  if (waits) wake_time_ = std::min(wake_time_.value_or(now + next.wait), now + next.wait);
}

// Starts and updates the loads from stores. Jobs with a common prefix fetch it once: the later ones
// wait or compute as the first one does, until their prompts differ.
void Scheduler::update_loads(Time now) noexcept {
  wake_time_.reset();
  if (settings_.connector == nullptr) return;
  for (Job* job : queue_.running()) {
    if (job->load.active) update_load(*job, now);
  }
  for (Job* job : queue_.running()) {
    LoadState& load = job->load;
    if (job->phase != Phase::prefill) continue;
    const std::size_t reach =
        job->memory->size() + settings_.chunk + SequenceMemory::boundary_interval;
    const auto ahead = std::span(job->tokens).first(std::min(reach, job->tokens.size()));
    load.chunk_limit = std::min(job->memory->end_of_gap(job->root, ahead), load.fetched_from);
    if (load.asked) continue;
    if (const Job* leader = leader_of(*job, queue_.running())) {
      set_waiting(*job, leader->load.waiting);
      continue;
    }
    load.asked = true;
    if (job->next_key) load.active = settings_.connector->start_load(*job, cost_);
    if (load.active) {
      update_load(*job, now);
    } else {
      set_waiting(*job, false);
    }
  }
}

bool Scheduler::plan(Time now) noexcept {
  batch_.clear();
  shape_ = {};
  wake_time_.reset();
  expire(now);
  // The loop repeats only if every job that had a chunk was preempted.
  while (batch_.empty() && !idle()) {
    for (Job* job : queue_.running()) {
      if (job->phase == Phase::prefill) queue_.restore_prefix(*job);
    }
    admit(now);
    update_loads(now);
    sizer_.size(queue_.running());
    const auto waits = [](const Job* job) { return job->load.waiting; };
    if (wake_time_ && std::ranges::all_of(queue_.running(), waits)) break;
    queue_.reserve_chunks();
    for (Job* job : queue_.running()) {
      if (job->chunk == 0) continue;
      batch_.push_back(job);
      shape_ = job->added_to(shape_, job->chunk);
    }
  }
  if ((wake_time_ || idle()) && !deadlines_.empty()) {
    wake_time_ = std::min(wake_time_.value_or(never), deadlines_.begin()->first);
  }
  list_items();
  return !batch_.empty();
}

void Scheduler::list_items() noexcept {
  items_.clear();
  for (Job* job : batch_) {
    items_.push_back({&*job->memory,
                      std::span(job->tokens).subspan(job->memory->size(), job->chunk),
                      job->logit_rows(job->chunk), &job->params.adapter});
  }
}

// Do not speculate in a step that has prefill: draft rows would delay that request's first token.
Time Scheduler::draft() noexcept {
  const auto decodes = [](const Job* job) { return job->phase == Phase::decode; };
  if (!std::ranges::all_of(queue_.running(), decodes)) return 0;
  const bool speculates = !speculator_.replay(batch_, shape_) && !settings_.drafters.empty();
  const Time spent = speculates ? speculator_.draft(batch_, shape_) : 0;
  list_items();
  return spent;
}

void Scheduler::sample(std::span<const float> logits) noexcept {
  for (std::size_t i = 0; i < batch_.size(); ++i) {
    batch_[i]->chosen.clear();
    batch_[i]->check = CheckResult::none;
    if (items_[i].logits == 0) continue;
    batch_[i]->choose(logits.first(items_[i].logits * settings_.vocabulary), settings_);
    logits = logits.subspan(items_[i].logits * settings_.vocabulary);
  }
}

void Scheduler::complete(Time elapsed) noexcept {
  cost_.observe(shape_, elapsed);
  ++counts_.steps;
  for (Job* job : batch_) {
    job->start = job->memory->size() - job->chunk;
    if (job->phase == Phase::prefill) {
      // A job that resumes ends with its newest token, which is decoded for the first time.
      const bool decoded = job->generated() != 0 && job->memory->size() == job->tokens.size();
      counts_.prefill_tokens += job->chunk - (decoded ? 1 : 0);
    }
    speculator_.learn(*job);
    // Do this first, so that rejected tokens are never cached and never slide a window.
    job->drop_draft();
    Status status = guard([&] {
      for (const Output& output : job->chosen) accept(*job, output);
      unwrap(job->choice_failure);
    });
    if (!status) job->ending = Ending{std::move(status)};
  }
}

// A draft never contains a token that ends the reply, and never passes a limit, so only a step's
// last output can end the job.
void Scheduler::accept(Job& job, const Output& output) {
  if (job.phase != Phase::decode) job.set_phase(Phase::decode);
  const RequestParams& params = job.params;
  if (const std::size_t index = job.generated(); index < job.released) {
    if (!same_choice(output, job.outputs[index])) {
      ++counts_.given_up;
      fail(ErrorCode::corrupt,
           "a fault of this machine changed the reply from its token {} on; ask again, and use "
           "strict checks to hold text back until it is checked",
           index + 1);
    }
    job.tokens.push_back(output.token);
    job.outputs[index].logits_hash = output.logits_hash;
    return;
  }
  const bool stopped = params.max_tokens != 0 && params.stops_at(output.token);
  if (stopped || params.max_tokens == 0) {
    job.final_choice = output;
  } else {
    // This can throw, so it comes first: no token may lack its output.
    job.outputs.push_back(output);
    job.tokens.push_back(output.token);
  }
  const bool complete = stopped || (params.max_tokens != 0 && output.last);
  if (complete || job.outputs.size() == params.max_tokens) {
    job.ending = Ending{Status(), complete, output.logits_hash};
  } else if (job.tokens.size() > job.max_size) {
    fail(ErrorCode::out_of_memory,
         "the prompt and the reply have outgrown the KV budget of {} bytes, which holds {} tokens; "
         "ask for fewer tokens or raise the KV memory",
         pool_.capacity() * pool_.page_bytes(), job.max_size);
  }
}

// With `Settings::hold`, unaudited memory is never shared, so a fault affects only its own job,
// unless it keeps recurring.
void Scheduler::release(const Damage& damage) noexcept {
  const auto may_have_spread = [&](const Job* job) {
    return faulty(job) && (!settings_.hold || job->faults >= max_local_faults);
  };
  if (damage.found || std::ranges::any_of(batch_, may_have_spread)) return restart_all(damage);
  for (Job* job : batch_) {
    if (faulty(job)) {
      ++job->faults;
      recompute_from(*job, SequenceMemory::last_boundary(job->start));
    } else {
      release_outputs(*job);
    }
    if (job->ending) end(*job, Ending(std::move(*job->ending)));
  }
}

void Scheduler::release_outputs(Job& job) noexcept {
  const bool got_further = job.memory->size() > job.reached;
  queue_.computed(job);
  if (settings_.connector != nullptr && job.passed_boundary()) {
    settings_.connector->computed(job, job.start);
  }
  if (settings_.hold) {
    if (job.check != CheckResult::passed) return;
    job.passed = job.memory->size();
    if (got_further) job.faults = 0;
  }
  if (!job.scores.empty() && job.scores.size() == job.params.prompt_logprobs &&
      !std::exchange(job.scores_released, true)) {
    for (const auto& entry : job.subscribers) {
      entry.second->caller.listener->on_prompt_logprobs(job.scores);
    }
  }
  const auto count_draft = [&](const Output& output) {
    counts_.drafted_tokens += output.drafted;
    counts_.accepted_tokens += output.accepted ? 1 : 0;
  };
  for (; job.released < job.generated(); ++job.released) {
    const Output& output = job.outputs[job.released];
    job.faults = 0;
    ++counts_.generated_tokens;
    count_draft(output);
    for (const auto& entry : job.subscribers) entry.second->caller.listener->on_output(output);
  }
  if (job.final_choice) count_draft(*job.final_choice);
}

// Recomputes every job and empties the cache. A wrong page corrupts every page that was computed
// from it, and nothing records which those are.
void Scheduler::restart_all(const Damage& damage) noexcept {
  batch_.assign(queue_.running().begin(), queue_.running().end());
  for (Job* job : batch_) job->faults += damage.found || faulty(job) ? 1 : 0;
  for (const auto& entry : subscribers_) {
    Job& job = *entry.second.job;
    if (job.memory && job.subscribers.begin()->second == &entry.second) recompute_from(job, 0);
  }
  pool_.purge();
  for (Job* job : batch_) {
    if (!damage.repair || job->faults >= max_faults) {
      ++counts_.given_up;
      job->ending = Ending{unrecovered_error(damage)};
    }
    if (job->ending) end(*job, Ending(std::move(*job->ending)));
  }
}

// Keeps the job's memory before `position`. Afterwards the job has an ending only if it cannot
// continue.
void Scheduler::recompute_from(Job& job, std::size_t position) noexcept {
  if (!settings_.hold && job.released != 0) stop_merging(job);  // Its text so far may be wrong.
  job.rewind(settings_.replay ? 0 : job.released);
  job.memory->discard_from(std::min(position, job.first_needed()));
  if (job.phase == Phase::queued) return;
  job.load = {.asked = true};  // Do not load again: a fetched page may have been the fault.
  job.set_phase(Phase::prefill);
  if (Status status = guard([&] { speculator_.allocate(job); }); !status) {
    job.ending = Ending{std::move(status)};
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
