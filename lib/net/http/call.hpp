// One request to one server, over as many connections as that takes.
#pragma once

#include <optional>
#include <string>

#include "http/answer.hpp"
#include "http/catalog.hpp"
#include "http/events.hpp"

namespace drywood::http {

/// Only a drywood server is asked again once it has begun to answer: it knows the request by its
/// key, so that it computes it once, and goes on after the last event that arrived. For one thread,
/// and one run.
class Call {
 public:
  /// Throws if the server cannot be sent this request. The client must outlive the call.
  Call(Client& client, Offer offer, Request request);

  Completion run() noexcept;
  /// After `run`: the fields to send instead, if the server objected to those of the limit.
  std::optional<LimitFields> wanted_limit_fields() const noexcept { return wanted_limit_fields_; }

 private:
  void persist();
  /// Nothing if the answer is complete, and otherwise a failure that another try may get past.
  std::optional<Error> try_once();
  std::optional<Error> judge_refusal(long status, const std::string& body);
  Exchange describe_exchange() const;
  bool take(const Event& event);
  bool is_new(const Event& event);
  void start_over();
  void withdraw() noexcept;

  bool resumable() const noexcept { return offer_.dialect == Dialect::drywood; }

  Client& client_;
  const Offer offer_;
  const Request request_;
  const std::string body_;
  const std::string key_;
  std::vector<std::string> headers_;
  Answer answer_{request_};

  std::string stream_;  // What the ids of its events have before their numbers.
  std::optional<std::uint64_t> last_event_;
  std::optional<LimitFields> wanted_limit_fields_;
  std::size_t bytes_ = 0;
  std::size_t tries_ = 0;
  std::size_t restarts_ = 0;
  bool done_ = false;      // The stream's last event has come.
  bool advanced_ = false;  // In this try, a new event or a heartbeat has come.
  bool working_ = false;   // The server may be computing the request.
};

}  // namespace drywood::http
