#include "scheduler/speculator.hpp"

#include <algorithm>
#include <utility>

#include "base/error.hpp"

namespace drywood::scheduler {
namespace {

// A step with drafts may take the target time, or this multiple of its time without drafts if that
// is longer.
constexpr double max_stretch = 3;
// Estimates are noisy, so a row must be expected to save this multiple of its cost, and must be
// accepted with at least this probability.
constexpr double row_margin = 1.2;
constexpr double min_acceptance = 0.1;
// A drafter that seems not worth running is still probed now and then, in case it has improved. It
// earns `probe_share` of each step's time for that, and can save up to `saved_steps` steps' time,
// which carries it through a run of rejections. It is probed only if it would pay at an acceptance
// rate of `probe_acceptance`.
constexpr double probe_share = 0.0125;
constexpr double saved_steps = 4;
constexpr double probe_acceptance = 0.8;
// The most steps in a row that may have drafts.
constexpr std::size_t max_draft_run = 64;
// The decay, with each step, of the sums that track a job's speed.
constexpr double speed_decay = 0.8;

// The number of tokens over which the cost of reading a drafter's backlog is spread. A reply is
// assumed to be half done.
double payoff_tokens(const Job& job) noexcept {
  const std::size_t done = job.generated();
  return static_cast<double>(
      std::min(job.params.max_tokens - done, std::max<std::size_t>(done, 48)));
}

// A token that is ruled out is never accepted, and one that ends the reply needs no row, since
// nothing follows it.
bool worth_a_row(const Job& job, Token token) noexcept {
  if (job.params.stops_at(token)) return false;
  const Result<bool> goes_on = guard([&] {
    return job.sampler->allows(job.tokens, token) && !job.sampler->ends_with(job.tokens, token);
  });
  return goes_on && *goes_on;
}

}  // namespace

Speculator::Speculator(const kv::PagePool& pool, const Settings& settings, const CostModel& cost)
    : pool_(pool), settings_(settings), cost_(cost) {
  for (Drafter* drafter : settings.drafters) drafters_.push_back({drafter});
  growing_.reserve(settings.max_running);
  requests_.reserve(settings.max_running);
}

void Speculator::allocate(Job& job) {
  std::vector<JobDrafter>& drafters = job.draft.drafters;
  while (drafters.size() < drafters_.size()) {
    const DrafterStats& stats = drafters_[drafters.size()];
    drafters.push_back({stats.drafter->make_state(job), stats.acceptance.as_prior()});
  }
}

Time Speculator::draft(std::span<Job* const> jobs, StepShape& shape) noexcept {
  streams_ = jobs.size();
  shape_ = shape;
  plain_ = cost_.predict(shape);
  limit_ = std::max(settings_.step_target, max_stretch * plain_);
  spent_ = 0;
  if (run_ >= allowed_run_) {
    allowed_run_ = std::min(4 * allowed_run_ + 2, max_draft_run);
  } else {
    growing_.assign(jobs.begin(), jobs.end());
  }
  for (Job* job : jobs) job->draft.acceptance = 1;
  // Each round adds a token to every draft that is still growing.
  for (bool first = true; !growing_.empty(); first = false) {
    std::erase_if(growing_,
                  [&](const Job* job) { return !has_room(*job) || time_saved(*job, 1) == 0; });
    for (std::size_t index = 0; index < drafters_.size(); ++index) request_proposals(index, first);
    std::erase_if(growing_, [&](Job* job) { return !extend(*job); });
  }
  const double stretch = (cost_.predict(shape_) + spent_) / plain_;
  for (Job* job : jobs) job->draft.step_stretch = stretch;
  run_ = shape_.rows == shape.rows ? 0 : run_ + 1;
  shape = shape_;
  return spent_;
}

bool Speculator::replay(std::span<Job* const> jobs, StepShape& shape) noexcept {
  streams_ = jobs.size();
  shape_ = shape;
  for (Job* job : jobs) {
    for (std::size_t next = job->generated(); next < job->outputs.size() && fits(*job); ++next) {
      append(*job, job->outputs[next].token);
    }
  }
  return std::exchange(shape, shape_).rows != shape_.rows;
}

bool Speculator::fits(const Job& job) const noexcept {
  return job.draft.size < max_draft &&
         job.tokens.size() < std::min(job.max_size, job.tokens.capacity()) &&
         shape_.rows < std::min(settings_.chunk, streams_ + max_draft_rows) &&
         job.memory->pages_needed(job.chunk + 1, job.chunk + 1) <= pool_.available();
}

bool Speculator::has_room(const Job& job) const noexcept {
  return fits(job) && cost_.predict(with_row(job)) + spent_ <= limit_;
}

StepShape Speculator::with_row(const Job& job) const noexcept {
  StepShape shape = shape_.with(job.memory->traffic(job.tokens.size(), 1), true);
  shape.read = shape_.read;  // The job's first row reads its pages anyway.
  return shape;
}

// Its confidence is the calibrated one.
DraftToken Speculator::best_proposal(const Job& job) const noexcept {
  DraftToken best;
  for (const JobDrafter& drafter : job.draft.drafters) {
    const DraftToken& proposal = drafter.proposals[job.draft.size];
    const double chance = drafter.acceptance.chance(proposal.confidence);
    if (chance > best.confidence || proposal.supersedes) best = {proposal.token, chance};
  }
  return best;
}

// The time that a draft token with this probability of acceptance is expected to save, or 0 if it
// is not worth a row.
Time Speculator::time_saved(const Job& job, double chance) const noexcept {
  const double accepted = job.draft.acceptance * chance;
  if (accepted < min_acceptance) return 0;
  const Time token = plain_ * std::min(1.0, job.draft.recent_steps / job.draft.recent_tokens);
  const Time row = cost_.predict(with_row(job)) - cost_.predict(shape_);
  return std::max(0.0, accepted * token / static_cast<double>(streams_) - row_margin * row);
}

// The time that a proposal not yet made is expected to save beyond `already_saved`. Its confidence
// will scatter around the drafter's rate, and only a high one need get a row.
Time Speculator::expected_gain(const Job& job, double rate, Time already_saved) const noexcept {
  Time sum = 0;
  for (const double chance : {rate * rate, rate, rate * (2 - rate)}) {
    sum += std::max(0.0, time_saved(job, chance) - already_saved);
  }
  return sum / 3;
}

// Runs the drafter for those jobs where it is expected to improve on the earlier drafters by more
// than it costs. So a drafter that costs nothing always runs.
void Speculator::request_proposals(std::size_t index, bool may_probe) noexcept {
  requests_.clear();
  Time surplus = 0;
  Time shared = 0;
  Drafter::DraftRequest probe;
  Time probe_cost = 0;
  for (Job* job : growing_) {
    JobDrafter& drafter = job->draft.drafters[index];
    const std::optional<DraftCost> cost = drafter.state->cost();
    if (!cost) continue;
    const Drafter::DraftRequest request{drafter.state.get(), &drafter.proposals[job->draft.size],
                                        best_proposal(*job)};
    const Time already_saved = time_saved(*job, request.rival.confidence);
    const Time gain = expected_gain(*job, drafter.acceptance.rate(), already_saved) - cost->own -
                      cost->backlog / payoff_tokens(*job);
    shared = cost->shared;
    if (gain >= 0) {
      requests_.push_back(request);
      surplus += gain;
    }
    const Time whole = cost->shared + cost->own + cost->backlog;
    if (time_saved(*job, probe_acceptance) > already_saved &&
        (probe.state == nullptr || whole < probe_cost)) {
      probe = request;
      probe_cost = whole;
    }
  }
  Time& probe_budget = drafters_[index].probe_budget;
  if (may_probe && probe_budget < std::max(saved_steps * plain_, probe_cost)) {
    probe_budget += probe_share * plain_;
  }
  if (!requests_.empty() && surplus >= shared) {
    run_drafter(index);
  } else if (may_probe && probe.state != nullptr) {
    requests_.assign(1, probe);
    // The budget never goes negative, or one delayed probe would prevent the later ones.
    if (probe_budget >= probe_cost) probe_budget -= std::min(run_drafter(index), probe_budget);
  }
}

Time Speculator::run_drafter(std::size_t index) noexcept {
  // The drafter gets half of the remaining time. The other half is for verifying its tokens.
  const Time left = (limit_ - spent_ - cost_.predict(shape_)) / 2;
  const Time elapsed = drafters_[index].drafter->propose(requests_, left);
  spent_ += elapsed;
  // A tokenizer may have tokens that its model lacks, and a constraint may suggest them.
  for (const Drafter::DraftRequest& request : requests_) {
    if (static_cast<std::size_t>(request.proposal->token) >= settings_.vocabulary) {
      *request.proposal = {};
    }
  }
  return elapsed;
}

bool Speculator::extend(Job& job) noexcept {
  const DraftToken choice = best_proposal(job);
  if (time_saved(job, choice.confidence) == 0 || !has_room(job) ||
      !worth_a_row(job, choice.token)) {
    return false;
  }
  append(job, choice.token);
  job.draft.acceptance *= choice.confidence;
  return true;
}

void Speculator::append(Job& job, Token token) noexcept {
  shape_ = with_row(job);
  job.tokens.push_back(token);
  ++job.chunk;
  job.memory->reserve(job.chunk, job.chunk);
  ++job.draft.size;
}

void Speculator::learn(Job& job) noexcept {
  Draft& draft = job.draft;
  for (std::size_t index = 0; index < drafters_.size(); ++index) {
    JobDrafter& drafter = draft.drafters[index];
    for (std::size_t i = 0; i <= draft.size; ++i) {
      const DraftToken proposal = std::exchange(drafter.proposals[i], {});
      if (proposal.confidence == 0 || i >= job.chosen.size()) continue;
      const bool correct = proposal.token == job.chosen[i].token;
      drafter.acceptance.record(proposal.confidence, correct);
      drafters_[index].acceptance.record(proposal.confidence, correct);
    }
  }
  if (const double stretch = std::exchange(draft.step_stretch, 0); stretch != 0) {
    draft.recent_steps = speed_decay * draft.recent_steps + stretch;
    draft.recent_tokens =
        speed_decay * draft.recent_tokens + static_cast<double>(job.chosen.size());
  }
}

}  // namespace drywood::scheduler
