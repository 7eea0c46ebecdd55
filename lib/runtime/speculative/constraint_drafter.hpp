// Drafts the text that a request's constraint forces, or makes very likely.
#pragma once

#include "scheduler/drafter.hpp"

namespace drywood::speculative {

/// Such text could simply be appended, but the model might then see it split into other tokens than
/// it would have chosen. As a draft it is verified under the mask, and so changes no token.
class ConstraintDrafter final : public scheduler::Drafter {
 public:
  std::unique_ptr<JobState> make_state(const scheduler::Job& job) override;
  Time propose(std::span<const DraftRequest> requests, Time limit) noexcept override;

 private:
  class Lookahead;
};

}  // namespace drywood::speculative
