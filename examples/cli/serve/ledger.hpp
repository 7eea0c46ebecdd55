// The answers that a client can come back to, by tenant and key.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "answer.hpp"
#include "flags.hpp"
#include "query.hpp"
#include "shares.hpp"

namespace drywood::cli {

/// How a client names its request.
struct Claim {
  std::string tenant;
  std::string key;
  std::string digest;  ///< Of the path and the body, which must be the same each time.
  std::optional<std::string> resumes{};  ///< The tag of the answer whose stream it takes up.
};

/// Safe to share between threads. It must outlive its leases.
class Ledger {
  struct Entry;

 public:
  /// One reader's hold on an answer. An answer without any is cancelled after the grace.
  class Lease {
   public:
    Lease(Ledger& ledger, std::shared_ptr<Entry> entry);
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease();

    const Answer& answer() const;
    /// The reader is being sent some of it.
    void mark_seen() { seen_ = true; }
    /// The reader has been sent all of it.
    void mark_delivered() { delivered_ = true; }

   private:
    Ledger& ledger_;
    std::shared_ptr<Entry> entry_;
    bool seen_ = false;
    bool delivered_ = false;
  };

  struct Stats {
    std::size_t unfinished = 0;
    std::size_t unread = 0;  ///< Of those, the ones in their grace.
    std::size_t kept_bytes = 0;
    std::uint64_t resumed = 0;
    std::uint64_t retried = 0;
    std::uint64_t abandoned = 0;
    bool draining = false;
  };

  /// `record` sees each request once, after its end, inside `sweep`.
  Ledger(Router router, const ServeFlags& flags, std::function<void(const Completion&)> record);

  /// The answer that `claim` names. If there is none, or it failed, then an orphan or else a new
  /// one, unless the claim resumes a stream. Throws `ApiError`.
  std::shared_ptr<Lease> open(const Claim& claim, Query query);
  /// False if there is no such request.
  bool cancel(const std::string& tenant, const std::string& key);
  /// Cancels what was abandoned, and forgets what is old or over the budget.
  void sweep();

  /// From now on, starts nothing new.
  void drain();
  /// Whether nothing runs, and no reader that was cut off is still expected back.
  bool drained() const;
  void cancel_all(const Error& why);

  Stats stats() const;

 private:
  using Name = std::pair<std::string, std::string>;

  std::shared_ptr<Entry> find(const Claim& claim) const;
  std::shared_ptr<Entry> adopt_orphan(const Claim& claim);
  bool holds(const Entry& entry) const;
  void drop_from_orphans(const Entry& entry);
  void forget(const Entry& entry);
  void discard(const Entry& entry);
  void sweep_running(Clock::time_point now);
  void sweep_finished(Clock::time_point now);

  Router router_;
  const ServeFlags& flags_;
  std::function<void(const Completion&)> record_;
  mutable std::mutex mutex_;
  std::map<Name, std::shared_ptr<Entry>> by_name_;
  /// By tenant and digest: answers whose clients left before any of it was sent. Many clients retry
  /// with no key, and nobody can tell such an answer from a new one.
  std::multimap<Name, std::shared_ptr<Entry>> orphans_;
  std::vector<std::shared_ptr<Entry>> running_;
  std::deque<std::shared_ptr<Entry>> finished_;  ///< The next to be forgotten is in front.
  Shares kept_;                                  ///< The bytes of `finished_`.
  Stats stats_;
};

/// What a request gets that arrives during a drain.
Error shutting_down();

}  // namespace drywood::cli
