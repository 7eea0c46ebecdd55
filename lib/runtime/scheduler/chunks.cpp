#include "scheduler/chunks.hpp"

#include <algorithm>
#include <tuple>

namespace drywood::scheduler {
namespace {

// If decoding alone uses up the target time, a step may be longer by this factor, so that prompts
// still advance.
constexpr double min_stretch = 1.25;
// When nothing is decoding, a step has at least this many rows however slow the machine is, since a
// smaller step would spend most of its time reading the weights. A mixture of experts gets more, so
// that each expert has about this many.
constexpr std::size_t min_rows_alone = 32;
// A tenant's oldest prompt goes first after shorter ones have overtaken it in this many steps.
constexpr std::size_t max_passed_over = 3;

}  // namespace

ChunkSizer::ChunkSizer(const Settings& settings, const CostModel& cost)
    : settings_(settings), cost_(cost) {
  prompts_.reserve(settings.max_running);
}

void ChunkSizer::size(std::span<Job* const> running) noexcept {
  StepShape shape;
  prompts_.clear();
  for (Job* job : running) {
    if (job->phase == Phase::decode) {
      job->chunk = 1;
      shape = job->added_to(shape, 1);
    } else {
      job->chunk = 0;
      if (!job->load.waiting) prompts_.push_back(job);
    }
  }
  if (prompts_.empty()) return;

  const std::size_t streams = shape.rows;
  const Time limit =
      std::max(settings_.step_target, streams == 0 ? 0 : min_stretch * cost_.predict(shape));
  order_prompts();
  for (Job* prompt : prompts_) {
    Job* job = computing_job(*prompt);
    if (job == nullptr) continue;
    job->chunk = affordable(shape, *job, limit);
    if (shape.rows == streams) {
      const double share = settings_.expert_share > 0 ? settings_.expert_share : 1;
      const std::size_t least = streams == 0 ? static_cast<std::size_t>(min_rows_alone / share) : 1;
      job->chunk = std::max(job->chunk, std::min(least, room_for(shape, *job)));
    }
    if (job->chunk == 0) return;
    shape = job->added_to(shape, job->chunk);
  }
}

// Within a priority, tenants take turns to go first. Among one tenant's prompts the shortest goes
// first, so that a long prompt does not delay the first tokens of the others.
void ChunkSizer::order_prompts() noexcept {
  // A newcomer goes just before the tenant that had the last turn. If it went before everybody, a
  // stream of short requests, each of which is a newcomer, would starve a long prompt.
  for (const Job* job : prompts_) {
    for (FairShare* share : {static_cast<FairShare*>(job->tenant), job->tenant->group.get()}) {
      if (share->last_prefill == 0) share->last_prefill = last_turn_ - 1;
    }
  }
  const auto turn = [](const Job* job) {
    return std::tuple(-std::int64_t{job->rank.priority}, job->tenant->group->last_prefill,
                      job->tenant->last_prefill);
  };
  // The jobs are in running order, so this is the best-ranked prompt of the tenant whose turn it
  // is.
  Job* const oldest = *std::ranges::min_element(prompts_, {}, turn);
  const bool overdue = oldest->passed_over >= max_passed_over;
  const auto key = [&](const Job* job) {
    return std::tuple(!(overdue && job == oldest), turn(job), job->tenant != oldest->tenant,
                      -std::int64_t{job->rank.tenant_priority}, job->remaining(), job->rank.id);
  };
  std::ranges::sort(prompts_, {}, key);
  oldest->passed_over = prompts_.front() == oldest ? 0 : oldest->passed_over + 1;
  last_turn_ += 2;
  oldest->tenant->last_prefill = oldest->tenant->group->last_prefill = last_turn_;
}

// When several jobs need the same page next, or the same prompt, only the one that is furthest
// along computes it, and the others then find it in the prefix cache. Returns that job, or null if
// the page is already in this step.
Job* ChunkSizer::computing_job(Job& job) const noexcept {
  Job* furthest = &job;
  for (Job* other : prompts_) {
    const bool same_page = job.next_key && other->next_key == job.next_key;
    if (other != &job && !same_page && !job.lacks_same_prefix(*other)) continue;
    if (other->chunk != 0) return nullptr;
    if (other->memory->size() > furthest->memory->size()) furthest = other;
  }
  return furthest;
}

// The most of the job's tokens that fit the step's rows, and its rows of logits.
std::size_t ChunkSizer::room_for(const StepShape& shape, const Job& job) const noexcept {
  const std::size_t without_logits = job.first_needed() - job.memory->size();
  return std::min({job.computable(), settings_.chunk - shape.rows,
                   without_logits + max_logit_rows(settings_) - shape.logit_rows});
}

// The most of those that keep the step within `limit`.
std::size_t ChunkSizer::affordable(const StepShape& shape, const Job& job,
                                   Time limit) const noexcept {
  std::size_t low = 0;
  std::size_t high = room_for(shape, job);
  while (low < high) {
    const std::size_t count = high - (high - low) / 2;
    if (cost_.predict(job.added_to(shape, count)) <= limit) {
      low = count;
    } else {
      high = count - 1;
    }
  }
  return low;
}

}  // namespace drywood::scheduler
