// What the fake model will say, and a drafter that knows it.
#pragma once

#include <random>
#include <utility>

#include "sampling/logprob.hpp"
#include "scheduler/rig.hpp"

namespace drywood::scheduler::fake {

struct Solo {
  std::vector<Output> outputs;
  Ending ending;
};

/// The same work with no scheduler and no pages.
inline Solo run_solo(const RequestParams& work, const kv::PageGroups& groups) {
  Sampler sampler = unwrap(Sampler::create(vocabulary, work.sampling));
  std::vector<Token> tokens = work.prompt;
  std::vector<Cell> cells((tokens.size() + work.max_tokens) * groups.size());
  const auto cell = [&](std::size_t group, std::size_t position) -> Cell& {
    return cells[position * groups.size() + group];
  };
  Solo solo;
  std::size_t size = 0;
  do {
    for (; size < tokens.size(); ++size) write_cells(groups, cell, size, tokens[size]);
    const Logits logits = logits_of(groups, cell, size - 1);
    const Token token = unwrap(sampler.sample(logits, tokens));
    solo.ending.logits_hash = hash64(std::as_bytes(std::span(logits)));
    if (work.max_tokens == 0) break;
    solo.ending.stopped = !work.stop_tokens.empty() && work.stop_tokens[0] == token;
    if (solo.ending.stopped) break;
    tokens.push_back(token);
    solo.outputs.push_back(
        {token, work.logprobs ? LogSoftmax(logits)(token) : 0, solo.ending.logits_hash});
  } while (solo.outputs.size() < work.max_tokens);
  return solo;
}

/// Claims `confidence` for every proposal, and is right with the probability `accuracy`.
class Oracle final : public Drafter {
 public:
  explicit Oracle(kv::PageGroups groups = kv::PageGroups()) : groups_(std::move(groups)) {}

  std::unique_ptr<JobState> make_state(const Job& job) override {
    return std::make_unique<State>(*this, job);
  }

  Time propose(std::span<const DraftRequest> requests, Time limit) noexcept override {
    ++calls;
    Time elapsed = call_cost + std::exchange(delay, 0);
    for (const DraftRequest& request : requests) {
      State& state = static_cast<State&>(*request.state);
      const auto affordable = static_cast<std::size_t>(std::max(limit / token_cost, 32.0));
      const std::size_t count = std::min(state.unread(), affordable);
      elapsed += token_cost * static_cast<double>(count);
      state.read += count;
      if (state.unread() != 0) continue;
      const std::size_t index = state.job.tokens.size() - state.job.params.prompt.size();
      const auto& outputs = state.solo.outputs;
      // Past the last output comes the stop token, if there is one.
      Token token = state.job.params.stop_tokens.empty() ? 0 : state.job.params.stop_tokens[0];
      if (index < outputs.size()) token = outputs[index].token;
      const bool right = std::bernoulli_distribution(accuracy)(random_);
      *request.proposal = {right ? token : token ^ 1, confidence};
    }
    return elapsed;
  }

  double accuracy = 1;
  double confidence = 0.8;
  Time call_cost = 0;
  Time token_cost = 1e-9;
  Time delay = 0;  ///< Of the next call alone, and not foreseen.
  int calls = 0;

 private:
  struct State final : JobState {
    State(const Oracle& owner, const Job& followed)
        : oracle(owner), job(followed), solo(run_solo(job.params, owner.groups_)) {}

    std::size_t unread() const noexcept { return job.tokens.size() - read; }
    std::optional<DraftCost> cost() noexcept override {
      read = std::min(read, job.tokens.size() - 1);
      return DraftCost{oracle.call_cost, oracle.token_cost,
                       oracle.token_cost * static_cast<double>(unread() - 1)};
    }

    const Oracle& oracle;
    const Job& job;
    Solo solo;
    std::size_t read = 0;
  };

  kv::PageGroups groups_;
  std::mt19937 random_{1};
};

}  // namespace drywood::scheduler::fake
