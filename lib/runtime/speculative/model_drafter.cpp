#include "speculative/model_drafter.hpp"

#include <algorithm>
#include <utility>

#include "base/access.hpp"
#include "base/checked.hpp"
#include "base/error.hpp"
#include "sampling/lead.hpp"
#include "scheduler/job.hpp"
#include "tokenizer/tokenizer_impl.hpp"

namespace drywood::speculative {
namespace {

using scheduler::StepShape;

// A backlog is read at least this many tokens at a time, so that it shrinks faster than the job
// grows, whatever the time limit.
constexpr std::size_t min_catch_up = 2 * (scheduler::max_draft + 1);
// The first pass loads the weights into memory, and is not timed. The cost is estimated from two
// more, because one of them may be delayed, and a model that seems too slow is not run again.
constexpr std::size_t warm_up_passes = 3;

// With SmolLM2-135M drafting for 1.7B, a token's lead (see `lead_of`) is close to its probability
// of acceptance at any temperature.
constexpr double confidence_per_lead = 0.98;

}  // namespace

void check_vocabulary(const Model& target, const Model& draft) {
  const tables::View& wanted = detail::TokenizerImpl::of(target.tokenizer()).view;
  const tables::View& found = detail::TokenizerImpl::of(draft.tokenizer()).view;
  const auto refuse = [&](const std::string& difference) {
    fail(
        ErrorCode::invalid_argument,
        "the draft model {} has another vocabulary than {}: {}; choose one with the same tokenizer",
        Access::impl(draft)->name, Access::impl(target)->name, difference);
  };
  if (found.token_count() != wanted.token_count()) {
    refuse(format_text("expected {} tokens, found {}", wanted.token_count(), found.token_count()));
  }
  for (Token id = 0; std::cmp_less(id, wanted.token_count()); ++id) {
    if (found.spelling(id) == wanted.spelling(id)) continue;
    refuse(format_text("expected {} as token {}, found {}", quote(wanted.spelling(id)), id,
                       quote(found.spelling(id))));
  }
}

class ModelDrafter::State final : public JobState {
 public:
  State(ModelDrafter& drafter, const scheduler::Job& job)
      : drafter_(drafter),
        job_(job),
        context_(std::min(job.max_size, drafter.cache_.context)),
        sequence_(drafter.cache_.pool, context_) {}

  std::optional<scheduler::DraftCost> cost() noexcept override {
    if (!align()) return std::nullopt;
    if (drafter_.passes_ < warm_up_passes) return scheduler::DraftCost();
    const scheduler::CostModel& model = drafter_.cost_;
    const Time shared = model.predict({});
    const Time last =
        model.predict(StepShape().with(sequence_.traffic(job_.tokens.size() - 1, 1), true));
    return scheduler::DraftCost{shared, last - shared,
                                model.predict(added_to({}, unread().size())) - last};
  }

  void release() noexcept override {
    sequence_.roll_back(certain_);
    if (drafter_.settings_.prefix_cache) sequence_.checkpoint_all(job_.root);
    certain_ = sequence_.roll_back(0);
  }

  void give_up() noexcept {
    failed_ = true;
    release();
  }

  kv::SequenceMemory& sequence() noexcept { return sequence_; }
  std::span<const Token> unread() const noexcept {
    return std::span(job_.tokens).subspan(sequence_.size());
  }
  StepShape added_to(const StepShape& shape, std::size_t count) const noexcept {
    return shape.with(sequence_.traffic(sequence_.size(), count), count == unread().size());
  }

  scheduler::DraftToken choose(std::span<const float> logits) {
    const Token token = job_.sampler->sample(logits, job_.tokens);
    const SamplingOptions& options = job_.params.sampling;
    const Noise noise(*options.seed, job_.tokens.size());
    return {token, confidence_per_lead * lead_of(logits, token, *options.temperature, noise)};
  }

 private:
  // Makes the sequence hold a prefix of the job's tokens, without the last token. Returns whether
  // the draft model can read the rest.
  bool align() noexcept {
    const auto wanted = std::span(job_.tokens).first(job_.tokens.size() - 1);
    const auto held = sequence_.tokens();
    std::size_t same = certain_;
    while (same < std::min(held.size(), wanted.size()) && held[same] == wanted[same]) ++same;
    sequence_.roll_back(same);
    certain_ = std::min(sequence_.size(), wanted.size() - job_.draft.size);

    const scheduler::Settings& settings = drafter_.settings_;
    // The target may have padding ids that the draft model lacks. One of those would fail the pass
    // for every job in it.
    const auto unknown = [&](Token id) { return std::cmp_greater_equal(id, drafter_.row_size_); };
    const bool readable =
        !failed_ && job_.tokens.size() <= context_ && std::ranges::none_of(unread(), unknown);
    if (readable && job_.draft.size == 0) {
      // Restoring also checkpoints and slides, so it is done only when the job has no draft tokens.
      if (settings.prefix_cache) certain_ = sequence_.restore(job_.root, wanted);
      sequence_.slide();
    }
    if (!readable ||
        sequence_.growth(unread().size(), settings.chunk) > drafter_.cache_.pool.available()) {
      release();
      return false;
    }
    return true;
  }

  ModelDrafter& drafter_;
  const scheduler::Job& job_;
  const std::size_t context_;
  kv::SequenceMemory sequence_;
  std::size_t certain_ = 0;  // How many leading tokens are final, and not part of a draft.
  bool failed_ = false;
};

ModelDrafter::ModelDrafter(KvCache cache, const std::shared_ptr<Backend>& backend,
                           const scheduler::Settings& settings, const Clock& clock)
    : settings_(settings),
      clock_(clock),
      owner_(std::move(cache)),
      cache_(*Access::impl(owner_)),
      runner_(cache_.model, {.backend = backend, .chunk = settings.chunk}),
      row_size_(cache_.model.info().vocabulary),
      vocabulary_(std::min(row_size_, settings.vocabulary)),
      logits_(checked_mul(settings.max_running, row_size_ * sizeof(float))),
      cost_(expert_share(Access::impl(cache_.model)->config)) {
  runner_.check_cache(cache_);
  items_.reserve(settings.max_running);
  served_.reserve(settings.max_running);
}

std::unique_ptr<scheduler::Drafter::JobState> ModelDrafter::make_state(const scheduler::Job& job) {
  return std::make_unique<State>(*this, job);
}

// How many of a job's unread tokens fit into the pass within `limit`.
std::size_t ModelDrafter::affordable(const StepShape& shape, const State& state,
                                     Time limit) const noexcept {
  std::size_t count = std::min(state.unread().size(), settings_.chunk - shape.rows);
  const std::size_t least = shape.rows == 0 ? min_catch_up : 2;
  while (count > least &&
         (passes_ < warm_up_passes || cost_.predict(state.added_to(shape, count)) > limit)) {
    count = std::max(least, count * 3 / 4);
  }
  return count;
}

Time ModelDrafter::propose(std::span<const DraftRequest> requests, Time limit) noexcept {
  const Time start = clock_.now();
  items_.clear();
  served_.clear();
  StepShape shape;
  for (const DraftRequest& request : requests) {
    auto& state = static_cast<State&>(*request.state);
    const std::size_t count = affordable(shape, state, limit);
    kv::SequenceMemory& sequence = state.sequence();
    if (count == 0 || sequence.pages_needed(count, count) > cache_.pool.available()) continue;
    sequence.reserve(count, count);
    shape = state.added_to(shape, count);
    items_.push_back({&sequence, state.unread().first(count), count == state.unread().size()});
    served_.push_back(request);
  }
  if (items_.empty()) return 0;

  const Status status = guard([&] {
    std::span logits(logits_.as<float>(), logits_.size() / sizeof(float));
    runner_.forward(cache_, items_, logits);
    for (std::size_t i = 0; i < items_.size(); ++i) {
      if (items_[i].logits == 0) continue;
      auto& state = static_cast<State&>(*served_[i].state);
      *served_[i].proposal = state.choose(logits.first(vocabulary_));
      logits = logits.subspan(row_size_);
    }
  });
  const Time elapsed = clock_.now() - start;
  if (!status) {
    for (const DraftRequest& request : served_) static_cast<State&>(*request.state).give_up();
  } else if (passes_++ != 0) {
    cost_.observe(shape, elapsed);
  }
  return elapsed;
}

}  // namespace drywood::speculative
