#include "store/transfer_manager.hpp"

#include <algorithm>
#include <utility>

namespace drywood::store {
namespace {

constexpr std::size_t max_remembered = std::size_t{1} << 16;

Hash128 key_of(const PageId& id) noexcept { return kv::page_key(id.parent, id.tokens); }

}  // namespace

bool sources_intact(const kv::PagePool& pool, const Hash128& root, const kv::PageSequence& sequence,
                    std::size_t position) noexcept {
  for (std::size_t group = 0; group < pool.groups().size(); ++group) {
    for (std::size_t block = pool.groups().first_block(group, position);
         block < sequence.first_held(group); ++block) {
      const auto tokens = sequence.tokens().subspan(block * kv::page_tokens, kv::page_tokens);
      const std::byte* page = pool.find(sequence.parent_key(root, block, group), tokens);
      if (page != nullptr && !pool.intact(page)) return false;
    }
  }
  return sequence.intact();
}

TransferManager::TransferManager(kv::PagePool& pool, const DwFile& weights,
                                 const StoreOptions& options, std::function<void()> wake,
                                 LogSink log)
    : pool_(pool),
      shared_{.page_bytes = pool.page_bytes(),
              .queue_pages = std::max<std::size_t>(
                  options.queue_memory / pool.page_bytes() / (options.tiers.size() + 1), 1),
              .wake =
                  [this, wake = std::move(wake)] {
                    wake();
                    const std::lock_guard lock(mutex_);
                    progressed_.notify_all();
                  },
              .log = std::move(log)},
      verifier_(weights, shared_),
      fetcher_(options.tiers, shared_, [this](std::size_t tier, const PageId& id) {
        if (!writers_.empty()) writers_[tier].replace(id);
      }) {
  if (options.read_only) return;
  for (const auto& tier : options.tiers)
    writers_.emplace_back(tier, shared_, verifier_, pool.capacity());
}

std::shared_ptr<Fetch> TransferManager::fetch(const Hash128& root, const kv::PageSequence& sequence,
                                              std::span<const Token> prompt, Time worth) {
  notice_faults();
  WishList list(pool_, root, sequence, prompt);
  if (!suspects_.empty()) {
    for (const std::size_t entry : list.missing()) {
      if (suspects_.contains(key_of(list.id(entry)))) list.shun(entry);
    }
  }
  return fetcher_.start(std::move(list), worth);
}

void TransferManager::offer(const Hash128& root, const kv::PageSequence& sequence,
                            std::size_t position) noexcept {
  if (writers_.empty()) return;
  const Status offered = guard([&] {
    notice_faults();
    if (!sources_intact(pool_, root, sequence, position - position % kv::page_tokens)) {
      verifier_.report_damage();
    }
    const std::size_t end = sequence.size() / kv::page_tokens;
    for (std::size_t block = position / kv::page_tokens; block < end; ++block) {
      const auto tokens = sequence.tokens().subspan(block * kv::page_tokens);
      for (std::size_t group = 0; group < pool_.groups().size(); ++group) {
        offer(make_page_id(root, sequence.parent_key(root, block, group), tokens), nullptr);
      }
    }
    for (PageWriter& writer : writers_) writer.copy_from(pool_);
  });
  if (!offered) ++shared_.dropped;
}

// A page that was fetched goes to the other tiers, so that a near one fills from a far one.
void TransferManager::offer(const PageId& id, const Arrival* source) {
  // The mark stays, since the write may fail and leave the wrong page in the store.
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
  verifier_.reset();
  if (suspects_.size() > max_remembered) suspects_.clear();
  suspects_.insert(seen_.begin(), seen_.end());
  seen_.clear();
  purges_ = pool_.purges();
}

void TransferManager::exchange() noexcept {
  // Without memory, pages are computed instead of fetched, or written at a later call.
  static_cast<void>(guard([&] {
    const std::list<Arrival> arrivals = fetcher_.take();
    notice_faults();
    for (const Arrival& arrival : arrivals) {
      const PageId& id = arrival.id;
      if (suspects_.contains(key_of(id))) continue;
      if (pool_.adopt(id.parent, id.tokens, arrival.bytes)) offer(id, &arrival);
    }
    for (PageWriter& writer : writers_) writer.copy_from(pool_);
  }));
}

TransferManager::Writes TransferManager::writes() const noexcept {
  if (std::ranges::all_of(writers_, [](const PageWriter& one) { return one.pending() == 0; })) {
    return Writes::done;
  }
  return std::ranges::any_of(writers_, &PageWriter::hungry) ? Writes::need_copies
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
  return {.fetched_pages = shared_.fetched,
          .rejected_pages = shared_.rejected,
          .stored_pages = shared_.stored,
          .dropped_pages = shared_.dropped,
          .failures = shared_.failures};
}

}  // namespace drywood::store
