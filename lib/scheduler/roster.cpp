#include "scheduler/roster.hpp"

#include <algorithm>
#include <utility>

namespace drywood::scheduler {
namespace {

// The pages that a job will soon take: for the tokens that it has, and for a page's worth more, so
// that a job is not started only to be preempted by its neighbour's next token.
std::size_t pages_claimed(const Job& job, std::size_t chunk) noexcept {
  const std::size_t soon = std::min(job.tokens.size() + kv::page_tokens, job.max_size);
  return job.sequence->growth(soon - job.sequence->size(), chunk);
}

// The last token is always computed, for its logits.
std::span<const Token> reusable_tokens(const Job& job) noexcept {
  return std::span(job.tokens).first(job.tokens.size() - 1);
}

}  // namespace

Roster::Roster(kv::PagePool& pool, const Settings& settings) : pool_(pool), settings_(settings) {
  running_.reserve(settings.max_running);
}

void Roster::add(Job& job) { queue_.emplace(job.rank, &job); }

void Roster::remove(Job& job) noexcept {
  if (job.phase == Phase::queued) {
    queue_.erase(job.rank);
  } else {
    std::erase(running_, &job);
    release_pages(job);
  }
}

void Roster::rerank(Job& job, Rank rank) noexcept {
  const Rank old = std::exchange(job.rank, rank);
  if (job.phase == Phase::queued) {
    auto node = queue_.extract(old);
    node.key() = rank;
    queue_.insert(std::move(node));
  } else {
    std::erase(running_, &job);
    insert_running(job);
  }
}

void Roster::insert_running(Job& job) noexcept {
  const auto after = [&](const Job* other) { return job.rank < other->rank; };
  running_.insert(std::find_if(running_.begin(), running_.end(), after), &job);
}

bool Roster::last_yields_to(const Job& job) const noexcept {
  return !running_.empty() && running_.back()->rank.priority < job.rank.priority;
}

Job* Roster::candidate() const noexcept {
  if (queue_.empty()) return nullptr;
  Job* first = queue_.begin()->second;
  return running_.size() < settings_.max_running || last_yields_to(*first) ? first : nullptr;
}

bool Roster::fits(const Job& job) const noexcept {
  std::size_t claimed = pages_claimed(job, settings_.chunk);
  for (const Job* other : running_) claimed += pages_claimed(*other, settings_.chunk);
  return running_.size() < settings_.max_running && claimed <= pool_.available();
}

// Whether preempting every job of lower priority might make room; shared pages count in full.
bool Roster::could_fit(const Job& job) const noexcept {
  std::size_t claimed = pages_claimed(job, settings_.chunk);
  std::size_t room = pool_.available();
  for (const Job* other : running_) {
    if (other->rank.priority < job.rank.priority) {
      room += other->sequence->pages_held();
    } else {
      claimed += pages_claimed(*other, settings_.chunk);
    }
  }
  return claimed <= room;
}

bool Roster::admit(Job& job) noexcept {
  if (settings_.prefix_cache) {
    // Whole pages only, so that an attempt that fails has copied and evicted nothing.
    const auto tokens = reusable_tokens(job);
    job.sequence->reuse(job.root, tokens.first(tokens.size() - tokens.size() % kv::page_tokens));
  }
  if (could_fit(job)) {
    while (!fits(job) && last_yields_to(job)) preempt_last();
  }
  if (!fits(job)) {
    job.sequence->truncate(0);
    return false;
  }
  job.queue_node = queue_.extract(job.rank);
  insert_running(job);
  job.enter(Phase::prefill);
  catch_up(job);
  return true;
}

void Roster::catch_up(Job& job) noexcept {
  if (!settings_.prefix_cache) return;
  const std::size_t size = job.sequence->reuse(job.root, reusable_tokens(job));
  // What the job held before a preemption was counted then, as cached or as computed.
  if (const std::size_t end = std::min(size, job.work.prompt.size()); end > job.reached) {
    job.cached_tokens += end - job.reached;
    cached_tokens_ += end - job.reached;
    job.reached = end;
    job.enter(job.phase);
  }
  const bool fills_page = job.tokens.size() / kv::page_tokens > size / kv::page_tokens;
  job.next_page.reset();
  if (fills_page && job.remaining() > 1) {
    job.next_page = job.sequence->next_key(job.root, job.tokens);
  }
}

void Roster::reserve_chunks() noexcept {
  for (std::size_t i = 0; i < running_.size(); ++i) {
    const std::size_t chunk = running_[i]->chunk;
    kv::PageSequence& sequence = *running_[i]->sequence;
    while (i < running_.size() && sequence.pages_needed(chunk, chunk) > pool_.available()) {
      preempt_last();
    }
    if (i < running_.size()) sequence.reserve(chunk, chunk);
  }
}

void Roster::computed(Job& job) noexcept {
  job.reached = std::max(job.reached, job.sequence->size());
  job.sequence->seal(job.start);
  if (settings_.prefix_cache) job.sequence->publish(job.root);
  job.sequence->slide();  // Only now, so that what leaves a window stays in the cache.
}

void Roster::release_pages(Job& job) const noexcept {
  const std::size_t size = job.sequence->size();
  job.sequence->truncate(settings_.hold ? std::max(job.passed, size - size % kv::page_tokens)
                                        : size);
  if (settings_.prefix_cache) job.sequence->publish_all(job.root);
  job.sequence->truncate(0);
  for (const Track& track : job.draft.tracks) track.follower->rest();
}

void Roster::preempt_last() noexcept {
  Job& job = *running_.back();
  running_.pop_back();
  release_pages(job);
  // It may resume from cached pages, and then no audit would pass over the outputs that it holds.
  if (settings_.hold) job.rewind(job.released);
  job.queue_node.key() = job.rank;
  queue_.insert(std::move(job.queue_node));
  job.enter(Phase::queued);
  ++preemptions_;
}

}  // namespace drywood::scheduler
