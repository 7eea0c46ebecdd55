// Real time, for the scheduler and the pacing, which read no clock of their own.
#pragma once

#include "engine/hub.hpp"
#include "scheduler/cost_model.hpp"

namespace drywood::engine {

inline scheduler::Time scheduler_time(Clock::time_point time) noexcept {
  return Milliseconds(time.time_since_epoch()).count();
}

}  // namespace drywood::engine
