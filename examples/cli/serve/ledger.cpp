#include "ledger.hpp"

#include <algorithm>

#include "api_error.hpp"

namespace drywood::cli {

/// The ledger's mutex guards all but `answer`.
struct Ledger::Entry {
  Entry(const Claim& claim, Router& router, Query query)
      : name(claim.tenant, claim.key), digest(claim.digest), answer(router, std::move(query)) {}

  bool unread_for(Clock::duration time, Clock::time_point now) const {
    return readers == 0 && now - last_read >= time;
  }

  bool failed() const {
    const Completion* completion = answer.extent().completion;
    return completion != nullptr && !completion->status;
  }

  Name name;
  std::string digest;
  Answer answer;
  std::size_t readers = 0;
  Clock::time_point last_read = Clock::now();
  bool seen = false;
  bool delivered = false;
  bool cancelled = false;
  Clock::time_point expiry;  ///< Once it has finished.
  std::size_t bytes = 0;
};

Error shutting_down() { return {ErrorCode::unavailable, "the server is shutting down"}; }

Ledger::Lease::Lease(Ledger& ledger, std::shared_ptr<Entry> entry)
    : ledger_(ledger), entry_(std::move(entry)) {
  ++entry_->readers;
}

Ledger::Lease::~Lease() {
  const std::lock_guard lock(ledger_.mutex_);
  --entry_->readers;
  entry_->last_read = Clock::now();
  entry_->seen |= seen_;
  entry_->delivered |= delivered_;
  if (entry_->readers == 0 && !entry_->seen && ledger_.holds(*entry_)) {
    ledger_.orphans_.emplace(Name(entry_->name.first, entry_->digest), entry_);
  }
}

const Answer& Ledger::Lease::answer() const { return entry_->answer; }

Ledger::Ledger(Router router, const ServeFlags& flags,
               std::function<void(const Completion&)> record)
    : router_(std::move(router)), flags_(flags), record_(std::move(record)) {}

std::shared_ptr<Ledger::Entry> Ledger::find(const Claim& claim) const {
  const auto known = by_name_.find({claim.tenant, claim.key});
  if (known == by_name_.end()) return nullptr;
  const Entry& entry = *known->second;
  if (claim.resumes ? *claim.resumes != entry.answer.tag() : entry.failed()) return nullptr;
  if (entry.digest == claim.digest) return known->second;
  throw ApiError(422, "idempotency_key_reused",
                 "this key belongs to a request with another body. Send the same bytes again, or "
                 "use a new key");
}

std::shared_ptr<Ledger::Entry> Ledger::adopt_orphan(const Claim& claim) {
  const auto [first, last] = orphans_.equal_range({claim.tenant, claim.digest});
  const auto orphan = std::find_if(first, last, [](auto& item) { return !item.second->failed(); });
  if (orphan == last) return nullptr;
  std::shared_ptr<Entry> entry = orphan->second;
  forget(*entry);
  entry->name.second = claim.key;
  return entry;
}

std::shared_ptr<Ledger::Lease> Ledger::open(const Claim& claim, Query query) {
  const std::lock_guard lock(mutex_);
  std::shared_ptr<Entry> entry = find(claim);
  if (!entry && claim.resumes) {
    throw ApiError(404, "stream_not_found",
                   "Last-Event-ID: this server does not hold that stream, or no longer does. Send "
                   "the request again without it");
  }
  // An orphan's deadline has been running since before this request.
  if (!entry && !query.request.options.deadline) entry = adopt_orphan(claim);
  if (entry) {
    ++(claim.resumes ? stats_.resumed : stats_.retried);
    drop_from_orphans(*entry);
  } else {
    if (stats_.draining) throw ApiError::from(shutting_down());
    query.request.options.tenant = claim.tenant;
    entry = running_.emplace_back(std::make_shared<Entry>(claim, router_, std::move(query)));
  }
  by_name_[entry->name] = entry;
  return std::make_shared<Lease>(*this, std::move(entry));
}

void Ledger::drop_from_orphans(const Entry& entry) {
  const auto [first, last] = orphans_.equal_range({entry.name.first, entry.digest});
  const auto own =
      std::find_if(first, last, [&](auto& item) { return item.second.get() == &entry; });
  if (own != last) orphans_.erase(own);
}

bool Ledger::holds(const Entry& entry) const {
  const auto known = by_name_.find(entry.name);  // A retry may have taken the name.
  return known != by_name_.end() && known->second.get() == &entry;
}

void Ledger::forget(const Entry& entry) {
  drop_from_orphans(entry);
  if (holds(entry)) by_name_.erase(entry.name);
}

bool Ledger::cancel(const std::string& tenant, const std::string& key) {
  const std::lock_guard lock(mutex_);
  const auto known = by_name_.find({tenant, key});
  if (known == by_name_.end()) return false;
  const std::shared_ptr<Entry> entry = known->second;
  entry->cancelled = true;
  entry->answer.cancel({ErrorCode::cancelled, "the request was cancelled"});
  forget(*entry);
  return true;
}

void Ledger::sweep_running(Clock::time_point now) {
  std::erase_if(running_, [&](const std::shared_ptr<Entry>& entry) {
    const auto [pieces, completion] = entry->answer.extent();
    if (completion == nullptr) {
      if (entry->cancelled || !entry->unread_for(flags_.grace, now)) return false;
      ++stats_.abandoned;
      entry->cancelled = true;
      entry->answer.cancel({ErrorCode::cancelled, "nobody read the answer"});
      forget(*entry);
      return false;
    }
    record_(*completion);
    constexpr std::size_t bookkeeping = 1024;
    entry->bytes = entry->answer.settle() + bookkeeping;
    // A refusal has nothing to resume, and a flood of them must not push out what has.
    if (entry->cancelled || (pieces == 0 && !completion->status)) {
      forget(*entry);
      return true;
    }
    entry->expiry = now + flags_.keep;
    finished_.push_back(entry);
    stats_.kept_bytes += entry->bytes;
    kept_.add(entry->name.first, entry->bytes);
    return true;
  });
}

void Ledger::discard(const Entry& entry) {
  stats_.kept_bytes -= entry.bytes;
  kept_.remove(entry.name.first, entry.bytes);
  forget(entry);
}

void Ledger::sweep_finished(Clock::time_point now) {
  while (stats_.kept_bytes > flags_.resume_memory) {
    const std::string tenant = kept_.largest();
    const auto oldest = std::find_if(finished_.begin(), finished_.end(), [&](const auto& entry) {
      return entry->name.first == tenant;
    });
    discard(**oldest);
    finished_.erase(oldest);
  }
  for (std::size_t left = finished_.size(); left > 0; --left) {
    if (finished_.front()->expiry > now) return;
    const std::shared_ptr<Entry> entry = std::move(finished_.front());
    finished_.pop_front();
    const bool awaited = entry->readers > 0 || !entry->delivered;
    if (awaited && !entry->unread_for(flags_.keep, now)) {
      entry->expiry = now + flags_.keep;
      finished_.push_back(entry);
    } else {
      discard(*entry);
    }
  }
}

void Ledger::sweep() {
  const std::lock_guard lock(mutex_);
  sweep_running(Clock::now());
  sweep_finished(Clock::now());
}

void Ledger::drain() {
  const std::lock_guard lock(mutex_);
  stats_.draining = true;
}

bool Ledger::drained() const {
  const std::lock_guard lock(mutex_);
  const Clock::time_point now = Clock::now();
  return running_.empty() &&
         std::all_of(finished_.begin(), finished_.end(), [&](const auto& entry) {
           return entry->delivered || !holds(*entry) || entry->unread_for(flags_.grace, now);
         });
}

void Ledger::cancel_all(const Error& why) {
  const std::lock_guard lock(mutex_);
  for (const auto& entry : running_) entry->answer.cancel(why);
}

Ledger::Stats Ledger::stats() const {
  const std::lock_guard lock(mutex_);
  Stats stats = stats_;
  stats.unfinished = running_.size();
  for (const auto& entry : running_) stats.unread += entry->readers == 0 ? 1 : 0;
  return stats;
}

}  // namespace drywood::cli
