// Gets one model's answer to one request, from as many replicas as that takes.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "router/audience.hpp"
#include "router/fleet.hpp"

namespace drywood::router {

/// When the audience gets the text: as it comes, once it is whole, or not from the errand.
enum class Delivery { streamed, whole, none };

/// For one thread, and one run. All that it is given must outlive it.
class Errand {
 public:
  /// `route` is kept up to date, and announced. The request's `cancel` ends the errand.
  Errand(Fleet& fleet, std::size_t model, Request request, Audience& audience, Delivery delivery,
         Route& route);

  Completion run();

 private:
  /// Why a replica gave no answer, and what follows from that.
  enum class Blame { request, refusal, suspicion, replica };
  struct Miss {
    Completion outcome;
    Blame blame;
  };

  static Blame blame_for(ErrorCode code) noexcept;
  std::optional<Completion> try_replica(Fleet::Visit& visit);
  Completion generate(Fleet::Visit& visit);
  void receive(Fleet::Visit& visit, std::string_view piece);
  void note_miss(Fleet::Visit& visit, Completion outcome, Blame blame);
  void blame_suspects();
  Completion failure();
  bool streams() const noexcept { return delivery_ == Delivery::streamed; }

  Fleet& fleet_;
  const std::size_t model_;
  Request request_;
  const Sketch prompt_;
  const std::stop_token cancel_;
  Audience& audience_;
  const Delivery delivery_;
  Route& route_;

  std::size_t attempts_ = 0;
  std::string text_;
  std::size_t received_ = 0;  // In this attempt. Until it reaches the text's size, it is a replay.
  EndpointInfo origin_;       // Of the replica that began the text.
  std::optional<Miss> miss_;  // The one to report.
  bool broke_ = false;        // It came after text was released.
  std::optional<Error> suspicion_;  // Against the replica of this attempt.
  std::vector<std::pair<std::unique_ptr<Fleet::Visit>, Error>> suspects_;
};

}  // namespace drywood::router
