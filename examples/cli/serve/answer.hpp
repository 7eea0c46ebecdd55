// One request's reply, kept piece by piece so that it can be read again.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "connection.hpp"
#include "drywood/router.hpp"
#include "query.hpp"

namespace drywood::cli {

/// 32 random hex digits.
std::string random_id();

/// Safe to share between threads. The request runs whether or not anyone reads.
class Answer {
 public:
  struct Extent {
    std::size_t pieces = 0;
    const Completion* completion = nullptr;  ///< Set at the end, and constant from then on.
  };

  Answer(Router& router, Query query);

  const std::string& id() const { return id_; }
  /// Enough of the id to tell the answers to one key apart.
  std::string tag() const { return id_.substr(0, 8); }
  std::int64_t created() const { return created_; }

  Extent extent() const { return await(0, {}); }
  /// Waits until there are `pieces` or the request has ended, but no longer than `patience`.
  Extent await(std::size_t pieces, Clock::duration patience) const;
  std::string piece(std::size_t index) const;
  /// The one that answers. Known with the first piece.
  std::string model() const;

  /// Readers get `why` in place of a plain cancellation.
  void cancel(Error why);
  /// After the end: lets go of the router's reply, and returns the bytes that are still held.
  std::size_t settle();

 private:
  std::string id_ = random_id();
  std::int64_t created_;
  std::stop_source stop_;
  mutable std::mutex mutex_;
  mutable std::condition_variable grown_;
  mutable std::condition_variable ended_;
  std::string text_;
  std::vector<std::size_t> ends_;               ///< Of each piece in `text_`.
  std::unique_ptr<BodyBudget::Charge> charge_;  ///< Until the request ends.
  std::optional<Error> why_cancelled_;
  std::optional<Completion> completion_;
  std::optional<Reply> reply_;  ///< Last, so that its callbacks end before the rest does.
};

}  // namespace drywood::cli
