#include "scheduler/job.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/error.hpp"
#include "base/finite.hpp"
#include "sampling/logprob.hpp"

namespace drywood::scheduler {

bool same_choice(const Output& a, const Output& b) noexcept {
  return a.token == b.token && a.top_logprobs == b.top_logprobs &&
         std::bit_cast<std::uint32_t>(a.logprob) == std::bit_cast<std::uint32_t>(b.logprob);
}

void Subscriber::report_phase() const noexcept {
  const bool shares = merged && job->phase != Phase::queued;
  caller.listener->on_phase(job->load.waiting ? Phase::io : job->phase,
                            shares ? job->params.prompt.size() : job->cached_tokens);
}

Job::Job(RequestParams given, const Hash128& cache_root)
    : params(std::move(given)),
      root(kv::salted_key(kv::adapted_key(cache_root, params.adapter.fingerprint()),
                          params.tenant)) {}

void Job::allocate(kv::PagePool& pool, const Settings& settings, std::size_t budget_tokens) {
  if (memory) return;
  outputs.reserve(reserved_outputs(params));
  chosen.reserve(max_draft + 1);
  tokens.reserve(params.prompt.size() + reserved_outputs(params));
  tokens.assign(params.prompt.begin(), params.prompt.end());
  // The last output is never fed to the model, so it needs no memory.
  max_size = std::min(params.prompt.size() + std::max<std::size_t>(params.max_tokens, 1) - 1,
                      budget_tokens);
  ProcessorChain processors = make_processors({.vocabulary = settings.vocabulary,
                                               .prompt_size = params.prompt.size(),
                                               .max_size = max_size,
                                               .sampling = params.sampling,
                                               .rules = settings.rules,
                                               .stop_tokens = params.stop_tokens,
                                               .request = &params.logits});
  sampler = std::make_unique<TokenSampler>(settings.vocabulary, params.sampling,
                                           std::move(processors), settings.sampler_scratch);
  scores.reserve(params.prompt_logprobs);
  if (settings.prefix_cache) prefix_size = first_needed();
  prefix_hash = hash64(std::as_bytes(std::span(tokens).first(prefix_size)));
  memory.emplace(pool, max_size);
}

void Job::set_phase(Phase next) noexcept {
  phase = next;
  if (phase != Phase::prefill) load = {};
  for (const auto& entry : subscribers) entry.second->report_phase();
}

// Other prompts share the system prompt, which ends with the first message. The next turn shares
// all messages, but perhaps not what follows them, since templates drop old reasoning. Where the
// cache had pages but no state, two prompts have parted already. The rest bound what any other edit
// costs.
void Job::plan_checkpoints(const Settings& settings) noexcept {
  if (phase != Phase::prefill || !memory->states().in_use()) return;
  const auto reusable = std::span(tokens).first(first_needed());
  const auto ends_turn = [&](Token id) { return std::ranges::count(settings.turn_ends, id) != 0; };
  const auto first = std::find_if(reusable.begin(), reusable.end(), ends_turn);
  const auto last = static_cast<std::size_t>(
      reusable.rend() - std::find_if(reusable.rbegin(), reusable.rend(), ends_turn));
  if (last != 0) {
    memory->plan_checkpoint(static_cast<std::size_t>(first - reusable.begin()) + 1, chunk);
    memory->plan_checkpoint(last, chunk);
  }
  if (reusable.size() - last >= SequenceMemory::boundary_interval) {
    memory->plan_checkpoint(reusable.size(), chunk);
  }
  memory->plan_checkpoint(memory->cached_without_state(), chunk);
  const std::size_t interval = memory->checkpoint_interval();
  for (std::size_t at = (memory->size() + chunk) / interval * interval; at > memory->size();
       at -= interval) {
    memory->plan_checkpoint(at, chunk);
  }
}

Output Job::describe(std::span<const float> logits, Token token, bool logprobs) const {
  Output output{token};
  if (!logprobs) return output;
  const LogSoftmax row(logits);
  output.logprob = row(token);
  output.top_logprobs = row.top(params.top_logprobs);
  return output;
}

// Every row is hashed, since a stop string may end a request at any token, and its completion
// reports the hash of its last logits.
Output Job::choose_from(std::span<const float> logits, std::span<const Token> context) {
  Output output = describe(logits, sampler->sample(logits, context), params.logprobs);
  output.logits_hash = hash64(std::as_bytes(logits));
  output.last = sampler->ends_with(context, output.token);
  return output;
}

void Job::choose(std::span<const float> logits, const Settings& settings) noexcept {
  const std::size_t vocabulary = settings.vocabulary;
  const std::span<const float> all = logits;
  choice_failure = guard([&] {
    for (std::size_t left = draft.size; !logits.empty(); logits = logits.subspan(vocabulary)) {
      const auto row = logits.first(vocabulary);
      if (settings.check_finite && !all_finite(row)) {
        check = CheckResult::failed;
        return;
      }
      if (scores.size() < params.prompt_logprobs) {
        scores.push_back(describe(row, tokens[first_needed() + 1], true));
        continue;
      }
      const auto context = std::span(tokens).first(tokens.size() - left);
      Output& output = chosen.emplace_back(choose_from(row, context));
      output.accepted = left != 0 && output.token == tokens[context.size()];
      output.drafted = static_cast<std::uint8_t>(output.accepted ? 1 : left);
      if (!output.accepted) return;
      --left;
    }
  });
  if (chosen.empty()) return;
  for (const JobDrafter& drafter : draft.drafters) {
    drafter.state->observe(all.last((draft.size + 1) * vocabulary));
  }
}

void Job::drop_draft() noexcept {
  if (draft.size == 0) return;
  tokens.resize(tokens.size() - std::exchange(draft.size, 0));
  const auto right = std::ranges::count(chosen, true, &Output::accepted);
  const std::size_t kept = tokens.size() + static_cast<std::size_t>(right);
  memory->roll_back(kept);
  sampler->roll_back(kept);
}

void Job::rewind(std::size_t count) noexcept {
  outputs.resize(released);
  if (!scores_released) scores.clear();
  draft.drafters.clear();
  tokens.resize(std::min(tokens.size(), params.prompt.size() + count));
  sampler->roll_back(tokens.size());
  passed = 0;
  check = CheckResult::none;
  ending.reset();
  final_choice.reset();
}

const Output* Job::output_at(std::size_t position) const noexcept {
  if (position + 1 < params.prompt.size()) return nullptr;
  const std::size_t index = position + 1 - params.prompt.size();
  if (index < generated()) return &outputs[index];
  return final_choice ? &*final_choice : nullptr;
}

const Output* Job::score_at(std::size_t position) const noexcept {
  const std::size_t first = params.prompt.size() - 1 - params.prompt_logprobs;
  if (scores_released || position < first || position - first >= scores.size()) return nullptr;
  return &scores[position - first];
}

bool Job::confirms(std::size_t position, std::span<const float> logits) noexcept {
  if (const Output* score = score_at(position)) {
    const auto found = guard([&] { return describe(logits, score->token, true); });
    return found && same_choice(*found, *score);
  }
  const Output& claimed = *output_at(position);
  const auto found =
      guard([&] { return choose_from(logits, std::span(tokens).first(position + 1)); });
  return found && same_choice(*found, claimed) && found->logits_hash == claimed.logits_hash;
}

// Auditing at every boundary ensures that, between steps, all memory up to the last boundary has
// been audited.
bool Job::awaits_check() const noexcept {
  return ending || (released == 0 && !outputs.empty()) || passed_boundary();
}

}  // namespace drywood::scheduler
