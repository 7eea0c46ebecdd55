// Guesses with a small model that has the large one's vocabulary.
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

/// The model reads a job's tokens only when it is asked for a guess, and samples with the job's own
/// options and noise. Its pages have a prefix cache of their own. A job that finds no room in them,
/// or whose pass fails, goes without its guesses.
class ModelDrafter final : public scheduler::Drafter {
 public:
  /// `cache` is the draft model's, and from now on the drafter's alone. The backend may be the
  /// target's. The settings and the clock must outlive the drafter.
  ModelDrafter(KvCache cache, const std::shared_ptr<Backend>& backend,
               const scheduler::Settings& settings, const Clock& clock);

  std::unique_ptr<Follower> follow(const scheduler::Job& job) override;
  Time guess(std::span<const Question> questions, Time limit) noexcept override;

  /// Beside the backend's, which the target counts.
  std::size_t scratch_bytes() const noexcept {
    return runner_.decoder.own_bytes() + logits_.size();
  }

 private:
  class Reader;

  std::size_t affordable(const scheduler::StepShape& shape, const Reader& reader,
                         Time limit) const noexcept;

  const scheduler::Settings& settings_;
  const Clock& clock_;
  const KvCache owner_;
  detail::KvCacheImpl& cache_;
  detail::RunnerImpl runner_;
  const std::size_t row_size_;    // Logits in a row.
  const std::size_t vocabulary_;  // Those that the target has too.
  Buffer logits_;
  std::vector<PageItem> items_;
  std::vector<Question> served_;  // One for each item.
  scheduler::CostModel cost_;
  std::size_t passes_ = 0;
};

}  // namespace drywood::speculative
