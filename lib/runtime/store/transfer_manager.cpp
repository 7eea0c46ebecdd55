#include "store/transfer_manager.hpp"

#include <algorithm>
#include <utility>

namespace drywood::store {
namespace {

constexpr std::size_t max_remembered = std::size_t{1} << 16;

// Checking what a page was computed from means hashing the whole sequence, so doing it for every
// page would take quadratic time. New pages wait instead until they are 1/8 of their sequence, and
// share one check. A sequence is then hashed about 8 times over in all, whatever its length.
constexpr std::size_t check_divisor = 8;

Hash128 key_of(const PageId& id) noexcept { return kv::page_key(id.parent, id.tokens); }

}  // namespace

TransferManager::TransferManager(kv::PagePool& pool, const DwFile& weights,
                                 const StoreOptions& options, std::function<void()> wake,
                                 LogSink log)
    : pool_(pool),
      context_{.page_bytes = pool.page_bytes(),
               .queue_pages = std::max<std::size_t>(
                   options.queue_memory / pool.page_bytes() / (options.tiers.size() + 1), 1),
               .wake =
                   [this, wake = std::move(wake)] {
                     wake();
                     const std::lock_guard lock(mutex_);
                     progressed_.notify_all();
                   },
               .log = std::move(log)},
      verifier_(weights, context_),
      fetcher_(options.tiers, context_, [this](std::size_t tier, const PageId& id) {
        if (!writers_.empty()) writers_[tier].replace(id);
      }) {
  if (options.read_only) return;
  for (const auto& tier : options.tiers)
    writers_.emplace_back(tier, context_, verifier_, pool.capacity());
}

std::shared_ptr<Fetch> TransferManager::fetch(const Hash128& root,
                                              const kv::SequenceMemory& sequence,
                                              std::span<const Token> prompt, Time time_limit) {
  notice_faults();
  kv::MissingPages list(sequence, root, prompt);
  if (!suspects_.empty()) {
    for (const std::size_t entry : list.missing()) {
      if (suspects_.contains(key_of(list.id(entry)))) list.exclude(entry);
    }
  }
  return fetcher_.start(std::move(list), time_limit);
}

void TransferManager::offer(const Hash128& root, const kv::SequenceMemory& sequence,
                            std::size_t position) noexcept {
  if (writers_.empty()) return;
  const Status offered = guard([&] {
    notice_faults();
    const std::size_t first = kv::SequenceMemory::last_boundary(position);
    const std::size_t end = kv::SequenceMemory::last_boundary(sequence.size());
    // Sources that have left a sliding window may be evicted, so each is checked now, once. The
    // others are still read by every later token, so a later check covers them.
    if (sequence.check_past_sources(root, first, end) == kv::Integrity::damaged) {
      verifier_.report_damage();
    }
    // If the sequence has skipped ahead through the prefix cache, a new range starts.
    const auto found = unchecked_.find(&sequence);
    if (found != unchecked_.end() && found->second.end != first) check_and_offer(sequence);
    Range& range = unchecked_.try_emplace(&sequence, Range{root, first, end}).first->second;
    range.end = end;
    has_unchecked_ = true;

    // The new pages can leave a window and be evicted too, so they wait only while the pool has
    // room.
    const std::size_t waiting = end - range.first;
    const bool crowded =
        sequence.earliest() > sequence.states().base_position() &&
        check_divisor * pool_.groups().pages_for(waiting, waiting) > pool_.available();
    if (crowded || check_divisor * waiting >= end) check_and_offer(sequence);
  });
  if (!offered) ++context_.dropped;
}

void TransferManager::finish(const kv::SequenceMemory& sequence) noexcept {
  const Status offered = guard([&] {
    notice_faults();
    if (unchecked_.contains(&sequence)) check_and_offer(sequence);
  });
  if (offered) return;
  unchecked_.erase(&sequence);
  has_unchecked_ = !unchecked_.empty();
  ++context_.dropped;
}

void TransferManager::check_and_offer(const kv::SequenceMemory& sequence) {
  const Range range = unchecked_.extract(&sequence).mapped();
  // After a failed audit the sequence may have been rolled back.
  const std::size_t end = std::min(range.end, sequence.size());
  const kv::Integrity sources = sequence.check_sources(range.root, end, end);
  ++source_checks_;
  if (sources == kv::Integrity::damaged) verifier_.report_damage();
  for (const PageId& id : sequence.page_ids(range.root, range.first, end)) {
    if (sources == kv::Integrity::intact) {
      offer(id, nullptr);
    } else {
      context_.dropped += writers_.size();
    }
  }
  for (PageWriter& writer : writers_) writer.copy_from(pool_);
  // This comes last, so that `await_writes` finds the pages in one place or the other.
  has_unchecked_ = !unchecked_.empty();
}

// A fetched page is written to the other tiers, so that a near tier fills from a far one.
void TransferManager::offer(const PageId& id, const FetchedPage* source) {
  // The page remains a suspect, since the write may fail and leave the wrong value in the store.
  const bool suspect = suspects_.contains(key_of(id));
  if (seen_.size() == max_remembered) seen_.pop_front();
  seen_.push_back(key_of(id));
  for (std::size_t tier = 0; tier < writers_.size(); ++tier) {
    if (suspect) writers_[tier].distrust(page_name(id));
    if (source == nullptr || source->tier != tier) writers_[tier].offer(pool_, id);
  }
}

void TransferManager::notice_faults() {
  if (purges_ == pool_.purges()) return;
  for (PageWriter& writer : writers_) writer.discard();
  unchecked_.clear();
  has_unchecked_ = false;
  verifier_.reset();
  if (suspects_.size() > max_remembered) suspects_.clear();
  suspects_.insert(seen_.begin(), seen_.end());
  seen_.clear();
  purges_ = pool_.purges();
}

void TransferManager::exchange() noexcept {
  // If an allocation fails, pages are computed instead of fetched, and writes wait for a later
  // call.
  static_cast<void>(guard([&] {
    const std::list<FetchedPage> arrivals = fetcher_.take();
    notice_faults();
    if (flush_wanted_.exchange(false)) {
      while (!unchecked_.empty()) check_and_offer(*unchecked_.begin()->first);
      has_unchecked_ = false;
    }
    for (const FetchedPage& arrival : arrivals) {
      const PageId& id = arrival.id;
      if (suspects_.contains(key_of(id))) continue;
      if (pool_.adopt(id.parent, id.tokens, arrival.bytes)) offer(id, &arrival);
    }
    for (PageWriter& writer : writers_) writer.copy_from(pool_);
  }));
}

TransferManager::Writes TransferManager::writes() noexcept {
  if (has_unchecked_) {
    flush_wanted_ = true;
    return Writes::need_copies;
  }
  if (std::ranges::all_of(writers_, [](const PageWriter& one) { return one.pending() == 0; })) {
    return Writes::done;
  }
  return std::ranges::any_of(writers_, &PageWriter::needs_copies) ? Writes::need_copies
                                                                  : Writes::under_way;
}

TransferManager::Writes TransferManager::await_writes(SteadyClock::time_point deadline) noexcept {
  std::unique_lock lock(mutex_);
  Writes state = Writes::under_way;
  progressed_.wait_until(lock, deadline, [&] {
    state = writes();
    if (state != Writes::done) verifier_.hurry();
    return state != Writes::under_way;
  });
  return state;
}

void TransferManager::check_written(bool late) {
  Status first;
  for (PageWriter& writer : writers_) {
    Status status = guard([&] { writer.check_written(late); });
    if (first) first = std::move(status);
  }
  unwrap(first);
  if (!found_damage()) return;
  fail(
      ErrorCode::corrupt,
      "pages were not stored, because the weights or the pages that they were computed from failed "
      "a checksum. Verify the model, and check this machine's memory");
}

StoreStats TransferManager::stats() const noexcept {
  return {.fetched_pages = context_.fetched,
          .rejected_pages = context_.rejected,
          .stored_pages = context_.stored,
          .dropped_pages = context_.dropped,
          .failures = context_.failures};
}

}  // namespace drywood::store
