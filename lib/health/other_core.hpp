// Moves a thread, so that a weak core does not check its own work.
#pragma once

namespace drywood::health {

/// Puts the calling thread on another CPU of those that it may use, and leaves it as free to move
/// as it was. Returns that CPU; or -1 if there is no other, or the system has no such call.
int move_to_other_core() noexcept;

}  // namespace drywood::health
