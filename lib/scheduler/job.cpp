#include "scheduler/job.hpp"

#include <algorithm>
#include <utility>

#include "base/error.hpp"

namespace drywood::scheduler {

void Seat::report_phase() const noexcept {
  const bool shares = merged && job->phase != Phase::queued;
  caller.listener->on_phase(job->phase, shares ? job->work.prompt.size() : job->cached_tokens);
}

Job::Job(Work given, const Hash128& cache_root)
    : work(std::move(given)),
      prompt_hash(hash64(std::as_bytes(std::span(work.prompt)))),
      root(kv::salted_key(cache_root, work.tenant)) {}

void Job::equip(kv::PagePool& pool, std::size_t vocabulary, std::size_t budget_tokens) {
  if (sequence) return;
  outputs.reserve(reserved_outputs(work));
  tokens.reserve(work.prompt.size() + reserved_outputs(work));
  tokens.assign(work.prompt.begin(), work.prompt.end());
  sampler = unwrap(Sampler::create(vocabulary, work.sampling));
  // The last output is never read back.
  max_size =
      std::min(work.prompt.size() + std::max<std::size_t>(work.max_tokens, 1) - 1, budget_tokens);
  sequence.emplace(pool, max_size);
}

void Job::enter(Phase next) noexcept {
  phase = next;
  for (const auto& entry : seats) entry.second->report_phase();
}

}  // namespace drywood::scheduler
