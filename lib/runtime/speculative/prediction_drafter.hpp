// Drafts open text from the model's own predictions: those that its draft head was fitted to, and
// those that it has made for the tenant.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <vector>

#include "base/memory.hpp"
#include "model/draft_head.hpp"
#include "scheduler/drafter.hpp"
#include "scheduler/request_params.hpp"
#include "speculative/recycling_table.hpp"

namespace drywood::speculative {

/// A log-linear model scores candidates by the draft head, if the file has one, by token recycling,
/// by the earlier drafters' proposal and by the sampler's noise. The winner's share is its
/// confidence. Each of the latest few tenants has its own table, so none affects another's entries.
class PredictionDrafter final : public scheduler::Drafter {
 public:
  /// The backend may be the engine's. Unless `remember` is set, each job starts with an empty
  /// table. The clock must outlive the drafter.
  PredictionDrafter(Model model, std::shared_ptr<Backend> backend, bool remember,
                    const Clock& clock, std::size_t tenants);

  /// How many tenants' tables a model gets: few enough to stay small beside its weights.
  static std::size_t tenants_for(const Model& model) noexcept;

  std::unique_ptr<JobState> make_state(const scheduler::Job& job) override;
  Time propose(std::span<const DraftRequest> requests, Time limit) noexcept override;

  std::size_t weight_bytes() const noexcept;
  std::size_t scratch_bytes() const noexcept;

 private:
  class State;
  struct Weights;
  struct Owner {
    Hash128 key{};
    std::uint64_t last_use = 0;
  };

  RecyclingTable& table_of(const Hash128& key) noexcept;
  bool run_head(State& state) noexcept;
  float& score_of(Token token, const Weights& weights) noexcept;
  void add_context(std::span<const Token> context, const Weights& weights) noexcept;
  void add_noise(const scheduler::Job& job) noexcept;
  scheduler::DraftToken guess(State& state, const scheduler::DraftToken& rival) noexcept;

  const Model model_;
  const std::shared_ptr<Backend> backend_;
  const bool remember_;
  const Clock& clock_;
  std::optional<DraftHead> head_;
  std::size_t backend_bytes_ = 0;  // What the head adds to the backend's scratch memory.
  std::vector<Owner> owners_;
  Buffer tables_;  // One for each owner.
  std::uint64_t uses_ = 0;
  std::uint64_t jobs_ = 0;
  Time cost_ = 0;                     // Of one proposal.
  std::array<float, 256> gumbels_{};  // The noise for each value of its leading byte.

  // The candidates of one proposal are the head's tokens, and then a few others.
  std::vector<Token> tokens_;
  std::vector<float> scores_;
  std::vector<bool> in_context_;
  Buffer places_;  // For each token of the vocabulary, 1 + its place among those, or 0.
  std::vector<float> input_;
};

}  // namespace drywood::speculative
