#include "speculative/prediction_drafter.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/access.hpp"
#include "codec/tile_writer.hpp"
#include "scheduler/job.hpp"

namespace drywood::speculative {
namespace {

// The followers of a token and of a pair, and the rival.
constexpr std::size_t most_unlisted = 7;
// A rival this sure is copying text, and a second opinion would only cost time.
constexpr double sure_rival = 0.7;
// A job's predictions are recorded until it has gone this many steps without a proposal.
constexpr std::size_t idle_steps = 4;
constexpr std::size_t searched_context = 512;
constexpr std::size_t last_few = 4;

}  // namespace

// They come from maximum-likelihood fits on replies of SmolLM2-360M that the benchmark does not
// use.
struct PredictionDrafter::Weights {
  float head = 0;      // On its score less the highest.
  float logits = 0;    // On the logits before the last token, which show the subject.
  float unlisted = 0;  // For a candidate that the head does not score.
  float none = 3.9F;   // The score of all tokens that are no candidates.
  // On the roots of the weights after a token and after a pair.
  std::array<float, 2> recycled{2.3F, 2.6F};
  float rival = 2.2F;  // On -ln(1 - confidence).
  float in_context = 1;
  float in_last_few = 0.8F;  // In place of that.

  static constexpr float noise = 0.5F;
};

class PredictionDrafter::State final : public JobState {
 public:
  State(PredictionDrafter& drafter, const scheduler::Job& owner)
      : job(owner),
        key(drafter.remember_ ? job.root : Hash128{job.root.low + ++drafter.jobs_, job.root.high}),
        logits(drafter.head_ ? drafter.head_->tokens.size() : 0),
        drafter_(drafter) {}

  std::optional<scheduler::DraftCost> cost() noexcept override {
    return scheduler::DraftCost{.own = drafter_.cost_};
  }

  // A rejected token's row is a true prediction too, for a context that may yet come.
  void observe(std::span<const float> rows) noexcept override {
    const std::size_t vocabulary = rows.size() / (job.draft.size + 1);
    if (const std::optional<DraftHead>& head = drafter_.head_) {
      const float* row = &rows[(job.chosen.size() - 1) * vocabulary];
      for (std::size_t i = 0; i < logits.size(); ++i) logits[i] = row[head->tokens[i]];
      head->centre(logits);
    }
    if (steps_unasked++ >= idle_steps) return;
    RecyclingTable& table = drafter_.table_of(key);
    for (std::size_t i = 0; i <= job.draft.size; ++i) {
      table.record(std::span(job.tokens).first(job.tokens.size() - job.draft.size + i),
                   rows.subspan(i * vocabulary, vocabulary));
    }
  }

  const scheduler::Job& job;
  const Hash128 key;
  std::vector<float> logits;  // Those that gave the last token, or the head's scores; centred.
  std::size_t steps_unasked = 0;

 private:
  PredictionDrafter& drafter_;
};

PredictionDrafter::PredictionDrafter(Model model, std::shared_ptr<Backend> backend, bool remember,
                                     const Clock& clock, std::size_t tenants)
    : model_(std::move(model)),
      backend_(std::move(backend)),
      remember_(remember),
      clock_(clock),
      owners_(tenants),
      tables_(tenants * sizeof(RecyclingTable)),
      places_(model_.info().vocabulary * sizeof(std::uint16_t)) {
  const BackendFeatures features = backend_->features();
  if (features.int5 && features.long_spans) head_ = read_draft_head(*Access::impl(model_));
  if (head_) {
    const std::size_t before = unwrap(backend_->reserve({1, model_.info().hidden}));
    backend_bytes_ =
        std::max(unwrap(backend_->reserve({1, head_->matrix.columns})), before) - before;
    input_.resize(head_->matrix.columns);
    tokens_ = head_->tokens;
  }
  for (std::size_t i = 0; i < tokens_.size(); ++i) {
    places_.as<std::uint16_t>()[tokens_[i]] = static_cast<std::uint16_t>(i + 1);
  }
  tokens_.reserve(tokens_.size() + most_unlisted);
  scores_.resize(tokens_.size() + most_unlisted);
  in_context_.resize(scores_.size());
  for (std::uint64_t i = 0; i < gumbels_.size(); ++i) {
    gumbels_[i] = static_cast<float>(Noise::gumbel((2 * i + 1) << 55));
  }
}

std::size_t PredictionDrafter::tenants_for(const Model& model) noexcept {
  const std::uint64_t affordable = model.info().weight_bytes / 32 / sizeof(RecyclingTable);
  return static_cast<std::size_t>(std::clamp<std::uint64_t>(affordable, 1, 8));
}

std::unique_ptr<scheduler::Drafter::JobState> PredictionDrafter::make_state(
    const scheduler::Job& job) {
  return std::make_unique<State>(*this, job);
}

std::size_t PredictionDrafter::weight_bytes() const noexcept {
  return head_ ? codec::tile_bytes(head_->matrix) : 0;
}

std::size_t PredictionDrafter::scratch_bytes() const noexcept {
  return backend_bytes_ + tables_.size() + places_.size() +
         (input_.size() + 3 * scores_.size()) * sizeof(float);
}

RecyclingTable& PredictionDrafter::table_of(const Hash128& key) noexcept {
  auto owner = std::ranges::find(owners_, key, &Owner::key);
  const bool is_new = owner == owners_.end();
  if (is_new) owner = std::ranges::min_element(owners_, {}, &Owner::last_use);
  RecyclingTable& table = tables_.as<RecyclingTable>()[owner - owners_.begin()];
  if (is_new && owner->last_use != 0) std::memset(&table, 0, sizeof table);
  *owner = {key, ++uses_};
  return table;
}

// Leaves the head's scores in `scores_`.
bool PredictionDrafter::run_head(State& state) noexcept {
  const Status status = guard([&] {
    const Matrix& table = Access::impl(model_)->weights.embedding;
    unwrap(backend_->embed({&table, std::span(state.job.tokens).last(1), input_.data()}));
    head_->make_input(state.logits, input_);
    unwrap(backend_->linear({&head_->matrix, 1, input_.data(), scores_.data()}));
  });
  return static_cast<bool>(status);
}

// Makes the token a candidate, unless it is one.
float& PredictionDrafter::score_of(Token token, const Weights& weights) noexcept {
  std::uint16_t& place = places_.as<std::uint16_t>()[token];
  if (place == 0) {
    scores_[tokens_.size()] = weights.unlisted;
    tokens_.push_back(token);
    place = static_cast<std::uint16_t>(tokens_.size());
  }
  return scores_[place - 1U];
}

void PredictionDrafter::add_context(std::span<const Token> context,
                                    const Weights& weights) noexcept {
  std::fill(in_context_.begin(), in_context_.end(), false);
  for (std::size_t age = 0; age < std::min(context.size(), searched_context); ++age) {
    const std::size_t place = places_.as<std::uint16_t>()[context[context.size() - 1 - age]];
    if (place == 0 || in_context_[place - 1]) continue;
    in_context_[place - 1] = true;
    scores_[place - 1] += age < last_few ? weights.in_last_few : weights.in_context;
  }
}

void PredictionDrafter::add_noise(const scheduler::Job& job) noexcept {
  const SamplingOptions& options = job.params.sampling;
  if (*options.temperature == 0) return;
  const Noise noise(*options.seed, job.tokens.size());
  const float weight = Weights::noise * std::min(*options.temperature, 2.0F);
  for (std::size_t i = 0; i < tokens_.size(); ++i) {
    const std::uint64_t bits = noise.bits(tokens_[i]);
    const std::uint64_t byte = bits >> 56;
    scores_[i] += weight * (byte != 0 ? gumbels_[byte] : static_cast<float>(Noise::gumbel(bits)));
  }
}

scheduler::DraftToken PredictionDrafter::guess(State& state,
                                               const scheduler::DraftToken& rival) noexcept {
  const scheduler::Job& job = state.job;
  const std::size_t listed = state.logits.size();
  // Within a draft the head reads its own scores, and is trusted less. The defaults are for no
  // head.
  static constexpr Weights by_case[] = {
      {},
      {0.39F, 0.1F, -1.55F, 1.05F, {0.8F, 1.3F}, 2.2F, 1, 0.55F},
      {0.32F, 0.04F, -1.35F, 1.55F, {1.2F, 2}, 2.2F, 0.85F, 0.8F}};
  const Weights& weights = by_case[!head_ ? 0 : job.draft.size == 0 ? 1 : 2];
  for (; tokens_.size() > listed; tokens_.pop_back())
    places_.as<std::uint16_t>()[tokens_.back()] = 0;
  if (head_) {
    if (!run_head(state)) return {};
    const float highest = *std::max_element(scores_.data(), scores_.data() + listed);
    for (std::size_t i = 0; i < listed; ++i) {
      const float before = std::exchange(state.logits[i], scores_[i]);
      scores_[i] = weights.head * (scores_[i] - highest) + weights.logits * before;
    }
    head_->centre(state.logits);
  }
  const RecyclingTable& table = table_of(state.key);
  for (const std::size_t length : {1U, 2U}) {
    for (const RecyclingTable::Follower follower : table.find(job.tokens, length)) {
      if (follower.weight == 0) continue;
      score_of(static_cast<Token>(follower.token), weights) +=
          weights.recycled[length - 1] * std::sqrt(static_cast<float>(follower.weight) / 255);
    }
  }
  if (rival.confidence > 0) {
    score_of(rival.token, weights) -=
        weights.rival * std::log(static_cast<float>(1 - rival.confidence));
  }
  if (tokens_.empty()) return {};
  add_context(job.tokens, weights);
  add_noise(job);

  const auto scores = std::span(scores_).first(tokens_.size());
  const Candidate leader = find_leader(scores);
  float total = 1e-3F + std::exp(weights.none - leader.score);
  for (const float score : scores) {
    if (score > leader.score - 6) total += std::exp(score - leader.score);
  }
  if (!(total > 1 && std::isfinite(total))) return {};  // Logits that are not finite can do that.
  return {tokens_[static_cast<std::size_t>(leader.token)], 1 / total, true};
}

Time PredictionDrafter::propose(std::span<const DraftRequest> requests, Time /*limit*/) noexcept {
  const Time start = clock_.now();
  double guesses = 0;
  for (const DraftRequest& request : requests) {
    if (request.rival.confidence >= sure_rival) continue;
    auto& state = static_cast<State&>(*request.state);
    state.steps_unasked = 0;
    *request.proposal = guess(state, request.rival);
    ++guesses;
  }
  const Time elapsed = clock_.now() - start;
  // A delayed call can raise the estimate only a little, even if it is the first.
  if (guesses != 0) cost_ += (std::min(elapsed / guesses, 2 * cost_ + 0.1) - cost_) / 8;
  return elapsed;
}

}  // namespace drywood::speculative
