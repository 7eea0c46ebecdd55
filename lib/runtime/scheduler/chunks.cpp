#include "scheduler/chunks.hpp"

#include <algorithm>
#include <tuple>

namespace drywood::scheduler {
namespace {

// Where the streams alone use up the target, a step may be this much longer, so prompts get on.
constexpr double least_stretch = 1.25;
// With no stream to keep going, a step has this many rows however slow the machine is: fewer would
// spend most of their time reading the weights.
constexpr std::size_t least_rows_alone = 32;
// The oldest prompt goes first after this many steps of shorter ones going first.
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
      if (!job->supply.waiting) prompts_.push_back(job);
    }
  }
  if (prompts_.empty()) return;

  const std::size_t streams = shape.rows;
  const Time limit =
      std::max(settings_.step_target, streams == 0 ? 0 : least_stretch * cost_.predict(shape));
  order_prompts();
  for (Job* prompt : prompts_) {
    Job* job = worker_for(*prompt);
    if (job == nullptr) continue;
    job->chunk = affordable(shape, *job, limit);
    if (shape.rows == streams) {
      const std::size_t least = streams == 0 ? least_rows_alone : 1;
      job->chunk = std::max(job->chunk, std::min({least, job->lacking(), settings_.chunk}));
    }
    if (job->chunk == 0) return;
    shape = job->added_to(shape, job->chunk);
  }
}

// Within a priority, tenants take turns to go first. A tenant's shortest prompt leads its others,
// so that a long one does not hold up their first tokens.
void ChunkSizer::order_prompts() noexcept {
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
  oldest->tenant->last_prefill = oldest->tenant->group->last_prefill = ++steps_;
}

// Of the jobs that need the same page next, the one that is furthest computes it, in the turn of
// whichever comes first, and the others find it in the cache. Null if it is being computed.
Job* ChunkSizer::worker_for(Job& job) const noexcept {
  if (!job.next_page) return &job;
  Job* furthest = &job;
  for (Job* twin : prompts_) {
    if (twin->next_page != job.next_page) continue;
    if (twin->chunk != 0) return nullptr;
    if (twin->sequence->size() > furthest->sequence->size()) furthest = twin;
  }
  return furthest;
}

// The most of the job's tokens that fit the chunk and keep the step within `limit`.
std::size_t ChunkSizer::affordable(const StepShape& shape, const Job& job,
                                   Time limit) const noexcept {
  std::size_t low = 0;
  std::size_t high = std::min(job.lacking(), settings_.chunk - shape.rows);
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
