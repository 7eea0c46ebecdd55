#include "store/page_writer.hpp"

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/thread_pool.hpp"

namespace drywood::store {
namespace {

constexpr std::size_t batch_bytes = std::size_t{4} << 20;
constexpr std::size_t max_distrusted = 4096;

}  // namespace

PageWriter::PageWriter(std::shared_ptr<KvStore> store, TransferContext& context,
                       WeightVerifier& verifier, std::size_t max_backlog)
    : store_(std::move(store)),
      context_(context),
      verifier_(verifier),
      max_backlog_(max_backlog),
      thread_(start_thread([this] { run(); })) {}

PageWriter::~PageWriter() {
  stop_.request_stop();
  {
    const std::lock_guard lock(mutex_);
    queued_.notify_all();
  }
  thread_.join();
}

void PageWriter::offer(const kv::PagePool& pool, const PageId& id) {
  const std::lock_guard lock(mutex_);
  if (backoff_.active(steady_time())) {
    ++context_.dropped;
    unreported_ = true;
    return;
  }
  if (!add_to_backlog(pool, id)) ++context_.dropped;
}

// Returns whether the pool has the page.
bool PageWriter::add_to_backlog(const kv::PagePool& pool, const PageId& id) {
  const std::byte* page = pool.find(id.parent, id.tokens);
  if (page == nullptr) return false;
  backlog_.push_back({id, pool.checksum(page).value_or(0), verifier_.stamp()});
  if (backlog_.size() > max_backlog_) {
    backlog_.pop_front();
    ++context_.dropped;
  }
  return true;
}

void PageWriter::copy_from(const kv::PagePool& pool) {
  const std::lock_guard lock(mutex_);
  for (; !bad_values_.empty(); bad_values_.pop_front()) add_to_backlog(pool, bad_values_.front());
  for (; !backlog_.empty() && has_room(); backlog_.pop_front()) {
    const PageId& id = backlog_.front().id;
    if (const std::byte* page = pool.find(id.parent, id.tokens)) {
      queue_.push_back(
          {backlog_.front(), page_name(id), wrap_page(id, {page, context_.page_bytes})});
      queued_.notify_all();
    } else {
      ++context_.dropped;
    }
  }
  // When the backlog grows, verify the weights early. That costs less than losing the pages that
  // would be evicted while they wait.
  if (backlog_.size() > max_backlog_ / 8) verifier_.hurry();
}

void PageWriter::distrust(std::string name) {
  const std::lock_guard lock(mutex_);
  if (distrusted_.size() == max_distrusted) distrusted_.erase(distrusted_.begin());
  distrusted_.insert(std::move(name));
}

void PageWriter::replace(const PageId& id) {
  distrust(page_name(id));
  const std::lock_guard lock(mutex_);
  if (bad_values_.size() < max_distrusted) bad_values_.push_back(id);
}

void PageWriter::discard() noexcept {
  const std::lock_guard lock(mutex_);
  context_.dropped += queue_.size() + backlog_.size();
  queue_.clear();
  backlog_.clear();
}

bool PageWriter::needs_copies() const noexcept {
  const std::lock_guard lock(mutex_);
  return !bad_values_.empty() || (!backlog_.empty() && has_room());
}

std::size_t PageWriter::pending() const noexcept {
  const std::lock_guard lock(mutex_);
  return bad_values_.size() + backlog_.size() + queue_.size() + in_flight_;
}

void PageWriter::check_written(bool late) {
  std::unique_lock lock(mutex_);
  const Status failure = std::exchange(unreported_, false) ? last_failure_ : Status();
  lock.unlock();
  if (!failure) {
    fail(failure.error().code, "cannot write to the store {}: {}", store_->description(),
         failure.error().message);
  }
  if (const std::size_t pages = pending(); late && pages != 0) {
    fail(ErrorCode::deadline_exceeded, "the store {} has not taken {} pages in the time allowed",
         store_->description(), pages);
  }
}

void PageWriter::run() noexcept {
  while (true) {
    std::unique_lock lock(mutex_);
    queued_.wait(lock, [&] { return stop_.stop_requested() || !queue_.empty(); });
    lock.unlock();
    if (stop_.stop_requested()) return;
    std::size_t settled = 0;
    const Status status = guard([&] { write_batch(settled); });
    if (!status && !stop_.stop_requested()) note_failure(status, settled);
    lock.lock();
    if (status) backoff_.succeeded();
    in_flight_ = 0;
    lock.unlock();
    context_.wake();
  }
}

// Sets `settled` to the number of pages that need no write, and so are not lost if the store fails.
void PageWriter::write_batch(std::size_t& settled) {
  std::vector<CopiedPage> batch;
  std::vector<std::string> names;
  std::vector<bool> suspect;
  {
    const std::lock_guard lock(mutex_);
    while (!queue_.empty() && batch.size() * context_.page_bytes < batch_bytes) {
      batch.push_back(std::move(queue_.front()));
      queue_.pop_front();
      ++in_flight_;
      names.push_back(batch.back().name);
      suspect.push_back(distrusted_.erase(names.back()) != 0);
    }
  }
  // Skip the pages that the store has, which other nodes have often written.
  const std::vector<bool> found = find_names(*store_, names, stop_.get_token());
  std::vector<KvStore::Entry> entries;
  WeightVerifier::Stamp latest;
  for (std::size_t i = 0; i < batch.size(); ++i) {
    if (found[i] && !suspect[i]) continue;
    CopiedPage& page = batch[i];
    // Compute the value's checksum before comparing with the pool's, so that one of the two covers
    // the bytes at every moment.
    add_page_checksum(page.value);
    if (hash64(std::span(page.value).subspan(page_header_bytes)) != page.offer.checksum) {
      ++context_.dropped;
      continue;
    }
    entries.push_back({page.name, page.value});
    latest = std::max(latest, page.offer.stamp);
  }
  settled = batch.size() - entries.size();
  if (entries.empty()) return;
  if (!verifier_.approves(latest, stop_.get_token())) {
    context_.dropped += entries.size();
    return;
  }
  unwrap(store_->put(entries, stop_.get_token()));
  context_.stored += entries.size();
}

// Also drops all waiting pages, so that a flush does not have to wait for each batch to fail.
void PageWriter::note_failure(const Status& failure, std::size_t settled) noexcept {
  std::unique_lock lock(mutex_);
  context_.dropped += in_flight_ - settled;
  ++context_.failures;
  last_failure_ = guard([&] { unwrap(failure); });
  unreported_ = true;
  const bool first = backoff_.failed(steady_time());
  lock.unlock();
  discard();
  if (first) context_.warn(*store_, "write to", failure.error());
}

}  // namespace drywood::store
