#include "scheduler/run_queue.hpp"

#include <algorithm>
#include <tuple>
#include <utility>

#include "base/tenant.hpp"

namespace drywood::scheduler {
namespace {

// The pages that a job will soon need: for the tokens that it has, and some more. The margin avoids
// admitting a job only to preempt it when another job generates its next token.
std::size_t pages_claimed(const Job& job, std::size_t chunk) noexcept {
  const std::size_t soon =
      std::min(job.tokens.size() + SequenceMemory::boundary_interval, job.max_size);
  return job.memory->growth(soon - job.memory->size(), chunk);
}

// The last token is always computed, for its logits, and so are those that score the prompt.
std::span<const Token> reusable_tokens(const Job& job) noexcept {
  return std::span(job.tokens).first(job.first_needed());
}

// Whether a running job must make room for a waiting one.
bool yields_to(const Job& running, const Job& waiting) noexcept {
  const Rank& own = running.rank;
  if (own.priority != waiting.rank.priority) return own.priority < waiting.rank.priority;
  if (running.tenant == waiting.tenant) return own.tenant_priority < waiting.rank.tenant_priority;
  // A difference of one slot is tolerated, or two tenants would keep preempting each other.
  const TenantQueue& other = *waiting.tenant;
  return running.tenant->group == other.group ? running.index_in_tenant > other.running
                                              : running.index_in_group > other.group->running;
}

bool starts_before(const Job& a, const Job& b) noexcept {
  const auto key = [](const Job& job) {
    const TenantQueue& tenant = *job.tenant;
    return std::tuple(-std::int64_t{job.rank.priority}, tenant.group->running,
                      tenant.group->last_start, tenant.running, tenant.last_start);
  };
  return key(a) < key(b);
}

}  // namespace

RunQueue::RunQueue(kv::PagePool& pool, const Settings& settings)
    : pool_(pool), settings_(settings) {
  running_.reserve(settings.max_running);
}

void RunQueue::add(Job& job) {
  const auto [entry, is_new] = tenants_.try_emplace(std::string(tenant_share(job.params.tenant)));
  job.tenant = &entry->second;
  if (is_new) job.tenant->last_start = ++events_;
  if (!job.tenant->group) {
    const auto fresh = std::make_shared<FairShare>(FairShare{.last_start = events_});
    job.tenant->group = groups_.emplace(tenant_group(job.params.tenant), fresh).first->second;
  }
  job.tenant->waiting.emplace(job.rank, &job);
}

void RunQueue::remove(Job& job) noexcept {
  if (job.tenant == nullptr) return;
  if (job.phase == Phase::queued) {
    job.tenant->waiting.erase(job.rank);
  } else {
    // Never trim the job's own pages, since a chat's next turn needs them all.
    const std::size_t kept = std::max(settings_.idle_pages, job.memory->pages_held());
    stop_running(job);
    pool_.trim(kept);
  }
  if (job.tenant->running != 0 || !job.tenant->waiting.empty()) return;
  tenants_.erase(tenants_.find(tenant_share(job.params.tenant)));
  const auto group = groups_.find(tenant_group(job.params.tenant));
  if (group != groups_.end() && group->second.use_count() == 1) groups_.erase(group);
}

void RunQueue::pause(Job& job) noexcept {
  if (job.phase != Phase::queued) requeue(job);
  remove(job);
  job.tenant = nullptr;
}

void RunQueue::rerank(Job& job, Rank rank) noexcept {
  const Rank old = std::exchange(job.rank, rank);
  if (job.tenant == nullptr) return;
  if (job.phase != Phase::queued) return order_running();
  auto node = job.tenant->waiting.extract(old);
  node.key() = rank;
  job.tenant->waiting.insert(std::move(node));
}

void RunQueue::order_running() noexcept {
  const auto sort_by = [&](std::size_t Job::*index) {
    std::ranges::sort(running_, {}, [&](const Job* job) {
      return std::tuple(-std::int64_t{job->rank.priority}, job->*index, job->rank.id);
    });
  };
  for (Job* job : running_) job->tenant->running = job->tenant->group->running = 0;
  std::ranges::sort(running_, [](const Job* a, const Job* b) { return a->rank < b->rank; });
  for (Job* job : running_) job->index_in_tenant = job->tenant->running++;
  sort_by(&Job::index_in_tenant);
  for (Job* job : running_) job->index_in_group = job->tenant->group->running++;
  sort_by(&Job::index_in_group);
}

Job* RunQueue::victim_for(const Job& job) const noexcept {
  const auto found = std::find_if(running_.rbegin(), running_.rend(),
                                  [&](const Job* other) { return yields_to(*other, job); });
  return found != running_.rend() ? *found : nullptr;
}

Job* RunQueue::candidate() const noexcept {
  Job* best = nullptr;
  for (const auto& [name, tenant] : tenants_) {
    if (tenant.waiting.empty()) continue;
    Job* first = tenant.waiting.begin()->second;
    if (best != nullptr && !starts_before(*first, *best)) continue;
    if (running_.size() < settings_.max_running || victim_for(*first) != nullptr) best = first;
  }
  return best;
}

bool RunQueue::fits(const Job& job) const noexcept {
  std::size_t claimed = pages_claimed(job, settings_.chunk);
  for (const Job* other : running_) claimed += pages_claimed(*other, settings_.chunk);
  return running_.size() < settings_.max_running && claimed <= pool_.available();
}

// Whether preempting every job that yields to this one might make room. This is optimistic, since
// preemption does not free shared pages.
bool RunQueue::could_fit(const Job& job) const noexcept {
  std::size_t claimed = pages_claimed(job, settings_.chunk);
  std::size_t room = pool_.available();
  for (const Job* other : running_) {
    if (yields_to(*other, job)) {
      room += other->memory->pages_held();
    } else {
      claimed += pages_claimed(*other, settings_.chunk);
    }
  }
  return claimed <= room;
}

bool RunQueue::admit(Job& job) noexcept {
  if (settings_.prefix_cache) {
    // Restore only up to a boundary, so that a failed admission has copied and evicted nothing.
    const auto tokens = reusable_tokens(job);
    job.memory->restore(job.root, tokens.first(SequenceMemory::last_boundary(tokens.size())));
  }
  if (could_fit(job)) {
    for (Job* victim = nullptr; !fits(job) && (victim = victim_for(job)) != nullptr;) {
      preempt(*victim);
    }
  }
  if (!fits(job)) {
    job.memory->roll_back(0);
    return false;
  }
  job.queue_node = job.tenant->waiting.extract(job.rank);
  job.tenant->last_start = job.tenant->group->last_start = ++events_;
  running_.push_back(&job);
  order_running();
  job.set_phase(Phase::prefill);
  restore_prefix(job);
  return true;
}

void RunQueue::restore_prefix(Job& job) noexcept {
  if (!settings_.prefix_cache) return;
  const std::size_t size = job.memory->restore(job.root, reusable_tokens(job));
  // Tokens that the job held before a preemption were counted then, as cached or as computed.
  if (const std::size_t end = std::min(size, job.params.prompt.size()); end > job.reached) {
    job.cached_tokens += end - job.reached;
    cached_tokens_ += end - job.reached;
    job.reached = end;
    job.set_phase(job.phase);
  }
  const bool fills_page = job.tokens.size() >= SequenceMemory::next_boundary(size);
  job.next_key.reset();
  if (fills_page && size < job.first_needed()) {
    job.next_key = job.memory->next_key(job.root, job.tokens);
  }
}

void RunQueue::reserve_chunks() noexcept {
  for (std::size_t i = 0; i < running_.size(); ++i) {
    const std::size_t chunk = running_[i]->chunk;
    kv::SequenceMemory& sequence = *running_[i]->memory;
    while (i < running_.size() && sequence.pages_needed(chunk, chunk) > pool_.available()) {
      preempt(*running_.back());
    }
    if (i < running_.size()) sequence.reserve(chunk, chunk);
  }
  // Checkpoints come last, since they may take only the pages that no job needs in this step.
  for (Job* job : running_) {
    if (settings_.prefix_cache && job->chunk != 0) job->plan_checkpoints(settings_);
  }
}

void RunQueue::computed(Job& job) noexcept {
  job.reached = std::max(job.reached, job.memory->size());
  job.memory->seal(job.start);
  if (settings_.prefix_cache) job.memory->checkpoint(job.root);
  // Jobs with the same prompt have waited for this one, and need its tokens past the last boundary
  // too.
  const auto waits = [&](const Job* other) {
    return other->memory->size() < other->prefix_size && other->has_same_prefix(job);
  };
  const std::size_t size = job.memory->size();
  if (job.start < job.prefix_size && job.prefix_size <= size &&
      SequenceMemory::last_boundary(size) < job.prefix_size &&
      (!settings_.hold || job.check == CheckResult::passed) &&
      std::ranges::any_of(running_, waits)) {
    job.memory->checkpoint_all_and_copy(job.root);
  }
  // This comes last, so that the pages that leave a window are already cached.
  job.memory->slide();
}

void RunQueue::stop_running(Job& job) noexcept {
  if (settings_.connector != nullptr) settings_.connector->stopping(job);
  std::erase(running_, &job);
  --job.tenant->running;
  --job.tenant->group->running;
  order_running();
  const std::size_t size = job.memory->size();
  job.memory->roll_back(settings_.hold ? std::max(job.passed, SequenceMemory::last_boundary(size))
                                       : size);
  // A recurrent state may have been moved up since the last audit.
  const bool audited = !settings_.hold || !job.memory->states().in_use() || job.passed == size;
  if (settings_.prefix_cache && audited) job.memory->checkpoint_all(job.root);
  job.memory->roll_back(0);
  for (const JobDrafter& drafter : job.draft.drafters) drafter.state->release();
}

void RunQueue::requeue(Job& job) noexcept {
  stop_running(job);
  // Discard the outputs that are held back. The job may resume from cached pages, and then no audit
  // would cover them.
  if (settings_.hold) job.rewind(job.released);
  job.queue_node.key() = job.rank;
  job.tenant->waiting.insert(std::move(job.queue_node));
  job.set_phase(Phase::queued);
}

void RunQueue::preempt(Job& job) noexcept {
  requeue(job);
  ++preemptions_;
}

}  // namespace drywood::scheduler
