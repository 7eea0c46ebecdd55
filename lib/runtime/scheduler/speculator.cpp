#include "scheduler/speculator.hpp"

#include <algorithm>
#include <utility>

namespace drywood::scheduler {
namespace {

// A step with drafts stays within the target time, or within this many steps without them.
constexpr double most_stretch = 3;
// Estimates err, so a row must promise this many times its cost, and have this chance of success.
constexpr double row_margin = 1.2;
constexpr double least_reach = 0.1;
// A drafter saves up this share of the time, for when it is not worth asking, to show that it has
// become so: provided that it would be if its guesses had `hoped_chance`. What it saves while it is
// in use, up to the time of some steps, carries it through a run of misses.
constexpr double probe_share = 0.0125;
constexpr double saved_steps = 4;
constexpr double hoped_chance = 0.8;
// The most steps in a row that may have drafts.
constexpr std::size_t longest_run = 64;
// What is left of a job's pace after each step.
constexpr double pace_memory = 0.8;

// The tokens over which a drafter's backlog must pay off. A reply is taken to be half done.
double horizon(const Job& job) noexcept {
  const std::size_t done = job.made();
  return static_cast<double>(
      std::min(job.params.max_tokens - done, std::max<std::size_t>(done, 48)));
}

}  // namespace

Speculator::Speculator(const kv::PagePool& pool, const Settings& settings, const CostModel& cost)
    : pool_(pool), settings_(settings), cost_(cost) {
  for (Drafter* drafter : settings.drafters) sources_.push_back({drafter});
  growing_.reserve(settings.max_running);
  questions_.reserve(settings.max_running);
}

void Speculator::equip(Job& job) {
  std::vector<Track>& tracks = job.draft.tracks;
  while (tracks.size() < sources_.size()) {
    const Source& source = sources_[tracks.size()];
    tracks.push_back({source.drafter->follow(job), source.acceptance.as_prior()});
  }
}

Time Speculator::draft(std::span<Job* const> jobs, StepShape& shape) noexcept {
  streams_ = jobs.size();
  shape_ = shape;
  plain_ = cost_.predict(shape);
  limit_ = std::max(settings_.step_target, most_stretch * plain_);
  spent_ = 0;
  if (run_ >= allowed_run_) {
    allowed_run_ = std::min(4 * allowed_run_ + 2, longest_run);
  } else {
    growing_.assign(jobs.begin(), jobs.end());
  }
  for (Job* job : jobs) job->draft.reach = 1;
  // Each round adds a token to every draft that is still growing.
  for (bool first = true; !growing_.empty(); first = false) {
    std::erase_if(growing_,
                  [&](const Job* job) { return !has_room(*job) || profit(*job, 1) == 0; });
    for (std::size_t source = 0; source < sources_.size(); ++source) consult(source, first);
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
    for (std::size_t next = job->made(); next < job->outputs.size() && fits(*job); ++next) {
      append(*job, job->outputs[next].token);
    }
  }
  return std::exchange(shape, shape_).rows != shape_.rows;
}

bool Speculator::fits(const Job& job) const noexcept {
  return job.draft.size < max_draft &&
         job.tokens.size() < std::min(job.max_size, job.tokens.capacity()) &&
         shape_.rows < std::min(settings_.chunk, streams_ + max_draft_rows) &&
         job.sequence->pages_needed(job.chunk + 1, job.chunk + 1) <= pool_.available();
}

bool Speculator::has_room(const Job& job) const noexcept {
  return fits(job) && cost_.predict(with_row(job)) + spent_ <= limit_;
}

StepShape Speculator::with_row(const Job& job) const noexcept {
  StepShape shape = shape_.with(pool_.groups(), job.tokens.size(), 1, true);
  shape.read = shape_.read;  // The job's first row reads its pages anyway.
  return shape;
}

Speculator::Choice Speculator::best_guess(const Job& job) const noexcept {
  Choice best;
  for (const Track& track : job.draft.tracks) {
    const Guess& guess = track.guesses[job.draft.size];
    const double chance = track.acceptance.chance(guess.confidence);
    if (chance > best.chance) best = {guess.token, chance};
  }
  return best;
}

// The time that a row for a guess with this chance is expected to save; 0 if it should get none.
Time Speculator::profit(const Job& job, double chance) const noexcept {
  const double reach = job.draft.reach * chance;
  if (reach < least_reach) return 0;
  const Time token = plain_ * std::min(1.0, job.draft.recent_steps / job.draft.recent_tokens);
  const Time row = cost_.predict(with_row(job)) - cost_.predict(shape_);
  return std::max(0.0, reach * token / static_cast<double>(streams_) - row_margin * row);
}

// Asks the drafter about the jobs for which it is likely to beat the drafters before it by more
// than it costs. The first one is therefore always asked if it costs nothing.
void Speculator::consult(std::size_t source, bool may_probe) noexcept {
  questions_.clear();
  Time surplus = 0;
  Time shared = 0;
  Drafter::Question probe;
  Time probe_cost = 0;
  for (Job* job : growing_) {
    Track& track = job->draft.tracks[source];
    const std::optional<GuessCost> cost = track.follower->cost();
    if (!cost) continue;
    const Drafter::Question question{track.follower.get(), &track.guesses[job->draft.size]};
    const Time assured = profit(*job, best_guess(*job).chance);
    const Time gain =
        profit(*job, track.acceptance.rate()) - assured - cost->own - cost->backlog / horizon(*job);
    shared = cost->shared;
    if (gain >= 0) {
      questions_.push_back(question);
      surplus += gain;
    }
    const Time whole = cost->shared + cost->own + cost->backlog;
    if (profit(*job, hoped_chance) > assured && (probe.follower == nullptr || whole < probe_cost)) {
      probe = question;
      probe_cost = whole;
    }
  }
  Time& allowance = sources_[source].allowance;
  if (may_probe && allowance < std::max(saved_steps * plain_, probe_cost)) {
    allowance += probe_share * plain_;
  }
  if (!questions_.empty() && surplus >= shared) {
    ask(source);
  } else if (may_probe && probe.follower != nullptr) {
    questions_.assign(1, probe);
    // No debt, or a probe that was held up would cost the drafter its later ones.
    if (allowance >= probe_cost) allowance -= std::min(ask(source), allowance);
  }
}

Time Speculator::ask(std::size_t source) noexcept {
  // The other half of what is left is for the rows.
  const Time left = (limit_ - spent_ - cost_.predict(shape_)) / 2;
  const Time elapsed = sources_[source].drafter->guess(questions_, left);
  spent_ += elapsed;
  return elapsed;
}

bool Speculator::extend(Job& job) noexcept {
  const Choice choice = best_guess(job);
  // A stop token needs no row, since nothing follows it.
  if (profit(job, choice.chance) == 0 || job.params.stops_at(choice.token) || !has_room(job)) {
    return false;
  }
  append(job, choice.token);
  job.draft.reach *= choice.chance;
  return true;
}

void Speculator::append(Job& job, Token token) noexcept {
  shape_ = with_row(job);
  job.tokens.push_back(token);
  ++job.chunk;
  job.sequence->reserve(job.chunk, job.chunk);
  ++job.draft.size;
}

void Speculator::learn(Job& job) noexcept {
  Draft& draft = job.draft;
  for (std::size_t source = 0; source < sources_.size(); ++source) {
    Track& track = draft.tracks[source];
    for (std::size_t i = 0; i <= draft.size; ++i) {
      const Guess guess = std::exchange(track.guesses[i], {});
      if (guess.confidence == 0 || i >= job.chosen.size()) continue;
      const bool right = guess.token == job.chosen[i].token;
      track.acceptance.record(guess.confidence, right);
      sources_[source].acceptance.record(guess.confidence, right);
    }
  }
  if (const double stretch = std::exchange(draft.step_stretch, 0); stretch != 0) {
    draft.recent_steps = pace_memory * draft.recent_steps + stretch;
    draft.recent_tokens =
        pace_memory * draft.recent_tokens + static_cast<double>(job.chosen.size());
  }
}

}  // namespace drywood::scheduler
