// Gets one model's answer to one request, from as many replicas as that takes.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "router/audience.hpp"
#include "router/fleet.hpp"

namespace drywood::router {

/// For one thread, and one run. All that it is given must outlive it.
class Errand {
 public:
  /// Text goes to the audience as it comes if `streams`, and otherwise only into the result.
  /// `route` is kept up to date, and announced. The request's `cancel` ends the errand.
  Errand(Fleet& fleet, std::size_t model, Request request, Audience& audience, bool streams,
         Route& route);

  Completion run();

 private:
  /// Why a replica gave no answer, and what follows from that.
  enum class Blame { request, refusal, replica };
  struct Miss {
    Completion outcome;
    Blame blame;
  };

  static Blame blame_for(ErrorCode code) noexcept;
  std::optional<Completion> try_replica(Fleet::Visit& visit);
  Completion generate(Fleet::Visit& visit);
  void receive(Fleet::Visit& visit, std::string_view piece);
  void note_miss(Fleet::Visit& visit, Completion outcome, Blame blame);
  Completion failure();

  Fleet& fleet_;
  const std::size_t model_;
  Request request_;
  const std::stop_token cancel_;
  Audience& audience_;
  const bool streams_;
  Route& route_;

  std::size_t attempts_ = 0;
  std::string text_;
  std::size_t received_ = 0;  // In this attempt. Until it reaches the text's size, it is a replay.
  EndpointInfo origin_;       // Of the replica that began the text.
  std::optional<Miss> miss_;  // The one to report.
  bool broke_ = false;        // It came after text was released.
};

}  // namespace drywood::router
