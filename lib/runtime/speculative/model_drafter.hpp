// Proposes draft tokens with a small model that has the target model's vocabulary.
#pragma once

#include <memory>
#include <vector>

#include "base/memory.hpp"
#include "model/runner_impl.hpp"
#include "scheduler/drafter.hpp"
#include "scheduler/request_params.hpp"

namespace drywood::speculative {

/// Throws, with the draft model's name, unless every id is the same token to both.
void check_vocabulary(const Model& target, const Model& draft);

/// The draft model reads a job's tokens only when it is asked for a proposal, and samples with the
/// job's own options and random noise. It has its own page pool and prefix cache. A job gets no
/// proposals while that pool has no room for it, or after its forward pass has failed.
class ModelDrafter final : public scheduler::Drafter {
 public:
  /// The drafter takes sole use of `cache`, which is the draft model's. The backend may be the
  /// target's. The settings and the clock must outlive the drafter.
  ModelDrafter(KvCache cache, const std::shared_ptr<Backend>& backend,
               const scheduler::Settings& settings, const Clock& clock);

  std::unique_ptr<JobState> make_state(const scheduler::Job& job) override;
  Time propose(std::span<const DraftRequest> requests, Time limit) noexcept override;

  /// This leaves out the backend's scratch memory, which is counted with the target model.
  std::size_t scratch_bytes() const noexcept {
    return runner_.decoder.own_bytes() + logits_.size();
  }

 private:
  class State;

  std::size_t affordable(const scheduler::StepShape& shape, const State& state,
                         Time limit) const noexcept;

  const scheduler::Settings& settings_;
  const Clock& clock_;
  const KvCache owner_;
  detail::KvCacheImpl& cache_;
  detail::RunnerImpl runner_;
  const std::size_t row_size_;    // Logits in a row.
  const std::size_t vocabulary_;  // How many of those the target model has too.
  Buffer logits_;
  std::vector<PageItem> items_;
  std::vector<DraftRequest> served_;  // One for each item.
  scheduler::CostModel cost_;
  std::size_t passes_ = 0;
};

}  // namespace drywood::speculative
