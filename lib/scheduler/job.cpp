#include "scheduler/job.hpp"

#include <algorithm>
#include <utility>

#include "base/error.hpp"
#include "sampling/logprob.hpp"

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
  chosen.reserve(max_draft + 1);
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

void Job::choose(std::span<const float> logits, std::size_t vocabulary) noexcept {
  choice_failure = guard([&] {
    for (std::size_t left = draft.size;; --left, logits = logits.subspan(vocabulary)) {
      const auto row = logits.first(vocabulary);
      const auto context = std::span(tokens).first(tokens.size() - left);
      const Token token = unwrap(sampler->sample(row, context));
      const bool accepted = left != 0 && token == tokens[context.size()];
      // Every row is hashed, since a stop string may make any of them a caller's last.
      chosen.push_back({token, work.logprobs ? log_probability(row, token) : 0,
                        hash64(std::as_bytes(row)), static_cast<std::uint8_t>(accepted ? 1 : left),
                        accepted});
      if (!accepted) return;
    }
  });
}

void Job::drop_draft() noexcept {
  if (draft.size == 0) return;
  tokens.resize(tokens.size() - std::exchange(draft.size, 0));
  const auto right = std::ranges::count(chosen, true, &Output::accepted);
  sequence->truncate(tokens.size() + static_cast<std::size_t>(right));
}

}  // namespace drywood::scheduler
