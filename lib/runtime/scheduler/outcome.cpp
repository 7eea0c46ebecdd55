// The end of a step: its tokens are handed out or, after a fault, computed again.
#include <algorithm>

#include "base/error.hpp"
#include "scheduler/scheduler.hpp"

namespace drywood::scheduler {
namespace {

// A fault that outlasts this many tries at its own page lies in an earlier one.
constexpr std::size_t most_local_faults = 2;

bool faulty(const Job* job) noexcept { return job->verdict == Verdict::failed; }

Status why_given_up(const Damage& damage) noexcept {
  return guard([&] {
    unwrap(damage.repair);
    fail(ErrorCode::corrupt,
         "the results failed their checks {} times in a row; cool the machine, check its power "
         "supply and memory, and verify the model",
         max_faults);
  });
}

}  // namespace

void Scheduler::complete(Time elapsed) noexcept {
  cost_.observe(shape_, elapsed);
  ++counts_.steps;
  for (Job* job : batch_) {
    if (job->phase == Phase::prefill) counts_.prefill_tokens += job->chunk;
    job->start = job->sequence->size() - job->chunk;
    speculator_.learn(*job);
    job->drop_draft();  // First, so that only accepted tokens are published or move a window.
    Status status = guard([&] {
      for (const Output& output : job->chosen) accept(*job, output);
      unwrap(job->choice_failure);
    });
    if (!status) job->ending = Ending{std::move(status)};
  }
}

// No draft holds a stop token or passes a limit, so only the last output can end the job.
void Scheduler::accept(Job& job, const Output& output) {
  if (job.phase != Phase::decode) job.enter(Phase::decode);
  const RequestParams& params = job.params;
  if (const std::size_t index = job.made(); index < job.released) {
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
    job.unsaid = output;
  } else {
    job.outputs.push_back(output);  // First, so that a failure leaves no token without one.
    job.tokens.push_back(output.token);
  }
  if (stopped || job.outputs.size() == params.max_tokens) {
    job.ending = Ending{Status(), stopped, output.logits_hash};
  } else if (job.tokens.size() > job.max_size) {
    fail(ErrorCode::out_of_memory,
         "the prompt and the reply have outgrown the KV budget of {} bytes, which holds {} tokens; "
         "ask for fewer tokens or raise the KV memory",
         pool_.capacity() * pool_.page_bytes(), job.max_size);
  }
}

// Where outputs are held, a job's fault has reached nobody else, unless it will not go away.
void Scheduler::release(const Damage& damage) noexcept {
  const auto may_have_spread = [&](const Job* job) {
    return faulty(job) && (!settings_.hold || job->faults >= most_local_faults);
  };
  if (damage.found || std::ranges::any_of(batch_, may_have_spread)) return start_over(damage);
  for (Job* job : batch_) {
    if (faulty(job)) {
      ++job->faults;
      redo(*job, job->start - job->start % kv::page_tokens);
    } else {
      hand_out(*job);
    }
    if (job->ending) end(*job, Ending(std::move(*job->ending)));
  }
}

void Scheduler::hand_out(Job& job) noexcept {
  const bool got_further = job.sequence->size() > job.reached;
  queue_.computed(job);
  if (settings_.connector != nullptr && job.filled_page()) {
    settings_.connector->computed(job, job.start);
  }
  if (settings_.hold) {
    if (job.verdict != Verdict::passed) return;
    job.passed = job.sequence->size();
    if (got_further) job.faults = 0;
  }
  const auto count_draft = [&](const Output& output) {
    counts_.drafted_tokens += output.drafted;
    counts_.accepted_tokens += output.accepted ? 1 : 0;
  };
  for (; job.released < job.made(); ++job.released) {
    const Output& output = job.outputs[job.released];
    job.faults = 0;
    ++counts_.generated_tokens;
    count_draft(output);
    for (const auto& entry : job.subscribers) entry.second->caller.listener->on_output(output);
  }
  if (job.unsaid) count_draft(*job.unsaid);
}

// A wrong page spoils every page that was computed from it, and nothing records which those are.
void Scheduler::start_over(const Damage& damage) noexcept {
  batch_.assign(queue_.running().begin(), queue_.running().end());
  for (Job* job : batch_) job->faults += damage.found || faulty(job) ? 1 : 0;
  for (const auto& entry : subscribers_) {
    Job& job = *entry.second.job;
    if (job.sequence && job.subscribers.begin()->second == &entry.second) redo(job, 0);
  }
  pool_.purge();
  for (Job* job : batch_) {
    if (!damage.repair || job->faults >= max_faults) {
      ++counts_.given_up;
      job->ending = Ending{why_given_up(damage)};
    }
    if (job->ending) end(*job, Ending(std::move(*job->ending)));
  }
}

// Keeps the job's pages before `position`. It has an ending afterwards only if it cannot go on.
void Scheduler::redo(Job& job, std::size_t position) noexcept {
  if (!settings_.hold && job.released != 0) close_to_twins(job);  // Its text so far may be wrong.
  job.rewind(settings_.replay ? 0 : job.released);
  job.sequence->truncate(position);
  if (job.phase == Phase::queued) return;
  job.supply = {.asked = true};  // A page from outside may have been the fault.
  job.enter(Phase::prefill);
  if (Status status = guard([&] { speculator_.equip(job); }); !status) {
    job.ending = Ending{std::move(status)};
  }
}

}  // namespace drywood::scheduler
