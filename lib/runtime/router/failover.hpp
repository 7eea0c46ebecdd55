// Gets one model's answer to one request, from as many replicas as that takes.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "reply/reply_log.hpp"
#include "router/fleet.hpp"

namespace drywood::router {

/// When the text goes into the log: as it comes, once it is whole, or not at all.
enum class Delivery { streamed, whole, none };

/// A remote endpoint blocks the thread that calls `resume`. A local engine does not: it writes its
/// text straight to the log from its own thread, and calls `wake` when there is more to do.
/// For one thread at a time. All that it is given must outlive it.
class Failover final : private ReplyForwarder {
 public:
  /// `route` is kept up to date, here and in the log. The request's `cancel` ends the failover.
  /// `wake` asks for a call of `resume`, and must neither wait nor throw.
  Failover(Fleet& fleet, std::size_t model, Request request, ReplyLog& log, Delivery delivery,
           Route& route, std::function<void()> wake);

  /// Hands the request to an engine if that takes no waiting, and else calls `wake`.
  void start();
  /// The answer, or nothing while an engine is at work. It also passes a pause of the log on.
  std::optional<Completion> resume();
  /// Whether any of the answer is in the log. Requires that `resume` has given it.
  bool committed() const noexcept { return committed_; }

 private:
  /// Whose fault it is that a replica gave no answer.
  enum class Blame {
    request,    ///< No replica would answer it.
    refusal,    ///< Nobody's. Another replica may have room for it.
    suspicion,  ///< The replica's if another one answers, and else the request's.
    replica,
  };
  struct Miss {
    Completion outcome;
    Blame blame;
  };

  static Blame blame_for(ErrorCode code) noexcept;
  bool choose_replica();
  bool begin_attempt();
  bool follow_local_reply();
  Completion call_remote();
  std::optional<Completion> end_attempt(Completion outcome);
  std::string received_text() const;
  void receive(std::string_view piece);
  void receive_part(const ReplyEvent& part);
  void check_answer(const Completion& outcome) const;
  void notice_first_text();
  Status forward_token(std::size_t index, const Output& output) noexcept override;
  bool local_reply_ended() const noexcept;
  Status forward_text(std::string_view text) noexcept override;
  Status forward_part(const ReplyEvent& event) noexcept override;
  void forward_end() noexcept override { wake_(); }
  void note_miss(Completion outcome, Blame blame);
  void blame_suspects();
  Completion failure();
  void announce() { log_.set_route(route_, request_.options.sampling.seed.value_or(0)); }

  Fleet& fleet_;
  const std::size_t model_;
  Request request_;
  const PromptHashes prompt_;
  const std::stop_token cancel_;
  ReplyLog& log_;
  const Delivery delivery_;
  Route& route_;
  const std::function<void()> wake_;

  std::vector<bool> untried_;
  std::size_t attempts_ = 0;
  bool committed_ = false;    // The log has text or tokens.
  EndpointInfo origin_;       // Of the replica that began the text.
  std::optional<Miss> miss_;  // The one to report.
  bool broken_off_ = false;   // That miss came after text was released.
  std::vector<std::pair<std::unique_ptr<Fleet::Attempt>, Error>> suspects_;

  // Of the attempt that is under way.
  std::unique_ptr<Fleet::Attempt> attempt_;
  std::string held_;  // Its text, unless that is streamed.
  std::size_t received_ = 0;
  PartPosition parts_;
  std::atomic<bool> has_text_ = false;
  bool noticed_text_ = false;
  std::optional<Reply>
      local_reply_;  // Last, so that the engine stops calling before the rest goes.
};

}  // namespace drywood::router
