// The responses that a client can resume or retry, by tenant and idempotency key.
#pragma once

#include <atomic>
#include <deque>
#include <memory>

#include "protocols/requests.hpp"
#include "server/options.hpp"
#include "server/quotas.hpp"

namespace drywood::server {

/// How a client names its request.
struct IdempotencyKey {
  std::string tenant;
  std::string value;
  std::string digest;  ///< Of the path and the body, which must be the same each time.
  std::optional<std::string> resumes{};  ///< The tag of the response whose stream it takes up.
};

/// A request's replies, one for each choice, which run while anyone reads them. The text
/// stays in each reply's own log, and a reader is a cursor there. Safe to share between threads.
class StoredResponse {
 public:
  /// The charge, if any, is held until the request ends.
  StoredResponse(Router& router, openai::CompletionRequest request,
                 std::unique_ptr<BodyBudget::Charge> charge);

  const std::string& id() const { return id_; }
  /// Enough of the id to tell the responses to one key apart.
  std::string tag() const { return id_.substr(0, 8); }
  std::int64_t created() const { return created_; }
  const Reply& reply(std::size_t choice) const { return replies_[choice]; }

  /// Null until that choice has ended.
  const Completion* completion(std::size_t choice) {
    return replies_[choice].event(SIZE_MAX, Milliseconds()) ? &replies_[choice].wait() : nullptr;
  }
  /// Empty until all choices have ended.
  std::vector<const Completion*> completions();
  /// Nothing unless that choice has ended in failure.
  std::optional<Error> failure(std::size_t choice);
  /// Whether any has.
  bool failed();
  /// Readers get `why` in place of a plain cancellation.
  void cancel(Error why);
  void set_paused(bool paused);

 private:
  const std::string id_;
  const std::int64_t created_;
  std::mutex mutex_;
  std::optional<Error> why_cancelled_;
  std::unique_ptr<BodyBudget::Charge> charge_;
  std::atomic<std::size_t> unfinished_;
  std::vector<Reply> replies_;  ///< Last, so that their callbacks end before the rest does.
};

/// Safe to share between threads. It must outlive its leases.
class ResponseStore {
  struct Entry;

 public:
  /// One reader's hold on a response. A response without any is paused, and cancelled after
  /// `grace`.
  class Lease {
   public:
    Lease(ResponseStore& store, std::shared_ptr<Entry> entry);
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease();

    StoredResponse& response() const;

    bool seen = false;       ///< The reader is being sent some of it.
    bool delivered = false;  ///< The reader has been sent all of it.

   private:
    ResponseStore& store_;
    std::shared_ptr<Entry> entry_;
  };

  struct Stats {
    std::size_t unfinished = 0;
    std::size_t unread = 0;  ///< Of those, the ones whose clients have left.
    std::size_t kept_bytes = 0;
    std::uint64_t resumed = 0;
    std::uint64_t retried = 0;
    std::uint64_t abandoned = 0;
    bool draining = false;
  };

  /// `record` sees each reply once, after its end, inside `sweep`.
  ResponseStore(std::optional<Router> router, const ServerOptions& options,
                std::function<void(const Completion&)> record);

  /// The response that `id` names. Unless that resumes a stream, a response that is missing or
  /// has failed is replaced: by an orphan with the same body, or else by a new one. Throws
  /// `ApiError`.
  std::shared_ptr<Lease> open(const IdempotencyKey& id, openai::CompletionRequest request,
                              std::unique_ptr<BodyBudget::Charge> charge);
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

  std::shared_ptr<Entry> find(const IdempotencyKey& id) const;
  std::shared_ptr<Entry> adopt_orphan(const IdempotencyKey& id);
  bool holds(const Entry& entry) const;
  void drop_from_orphans(const Entry& entry);
  void forget(const Entry& entry);
  void discard(const Entry& entry);
  void sweep_running(Time now);
  void sweep_finished(Time now);

  std::optional<Router> router_;  ///< A server may have only embedding models.
  const ServerOptions& options_;
  std::function<void(const Completion&)> record_;
  mutable std::mutex mutex_;
  std::map<Name, std::shared_ptr<Entry>> by_name_;
  /// By tenant and digest: responses whose clients left before any of it was sent. Many clients
  /// retry with no key, and can be given such a response, since nobody has seen any of it.
  std::multimap<Name, std::shared_ptr<Entry>> orphans_;
  std::vector<std::shared_ptr<Entry>> running_;
  std::deque<std::shared_ptr<Entry>> finished_;  ///< The next to be forgotten is in front.
  TenantUsage kept_;                             ///< The bytes of `finished_`.
  Stats stats_;
};

/// What a request gets that arrives during a drain.
Error shutting_down();

}  // namespace drywood::server
