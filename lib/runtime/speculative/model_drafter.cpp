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

// A backlog is read in pieces of at least this many tokens, so that it shrinks whatever the limit.
constexpr std::size_t least_piece = 2 * (scheduler::max_draft + 1);
// The first pass brings the weights into memory, and is not timed. The price rests on two more,
// since one may be held up, and a model that seems too dear is not asked again.
constexpr std::size_t unpriced_passes = 3;

// With SmolLM2-135M guessing for 1.7B, a token's lead is nearly its chance at any temperature.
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

class ModelDrafter::Reader final : public Follower {
 public:
  Reader(ModelDrafter& drafter, const scheduler::Job& job)
      : drafter_(drafter),
        job_(job),
        context_(std::min(job.max_size, drafter.cache_.context)),
        sequence_(drafter.cache_.pool, context_) {}

  std::optional<scheduler::GuessCost> cost() noexcept override {
    if (!align()) return std::nullopt;
    if (drafter_.passes_ < unpriced_passes) return scheduler::GuessCost();
    const scheduler::CostModel& model = drafter_.cost_;
    const Time shared = model.predict({});
    const Time last =
        model.predict(StepShape().with(sequence_.groups(), job_.tokens.size() - 1, 1, true));
    return scheduler::GuessCost{shared, last - shared,
                                model.predict(added_to({}, unread().size())) - last};
  }

  void rest() noexcept override {
    sequence_.truncate(certain_);
    if (drafter_.settings_.prefix_cache) sequence_.publish_all(job_.root);
    certain_ = sequence_.truncate(0);
  }

  void give_up() noexcept {
    failed_ = true;
    rest();
  }

  kv::PageSequence& sequence() noexcept { return sequence_; }
  std::span<const Token> unread() const noexcept {
    return std::span(job_.tokens).subspan(sequence_.size());
  }
  StepShape added_to(const StepShape& shape, std::size_t count) const noexcept {
    return shape.with(sequence_.groups(), sequence_.size(), count, count == unread().size());
  }

  scheduler::Guess choose(std::span<const float> logits) {
    const Token token = job_.sampler->sample(logits, job_.tokens);
    const SamplingOptions& options = job_.params.sampling;
    const Noise noise(*options.seed, job_.tokens.size());
    return {token, confidence_per_lead * lead_of(logits, token, *options.temperature, noise)};
  }

 private:
  // Leaves in the sequence a start of the job's tokens, without the last. Returns whether the rest
  // can follow.
  bool align() noexcept {
    const auto wanted = std::span(job_.tokens).first(job_.tokens.size() - 1);
    const auto held = sequence_.tokens();
    std::size_t same = certain_;
    while (same < std::min(held.size(), wanted.size()) && held[same] == wanted[same]) ++same;
    sequence_.truncate(same);
    certain_ = std::min(sequence_.size(), wanted.size() - job_.draft.size);

    const scheduler::Settings& settings = drafter_.settings_;
    // The target may have padding ids beyond ours, which would fail the pass for all its readers.
    const auto unknown = [&](Token id) { return std::cmp_greater_equal(id, drafter_.row_size_); };
    const bool readable =
        !failed_ && job_.tokens.size() <= context_ && std::ranges::none_of(unread(), unknown);
    if (readable && job_.draft.size == 0) {
      // This publishes and slides too, and so only behind tokens that are certain.
      if (settings.prefix_cache) certain_ = sequence_.reuse(job_.root, wanted);
      sequence_.slide();
    }
    if (!readable ||
        sequence_.growth(unread().size(), settings.chunk) > drafter_.cache_.pool.available()) {
      rest();
      return false;
    }
    return true;
  }

  ModelDrafter& drafter_;
  const scheduler::Job& job_;
  const std::size_t context_;
  kv::PageSequence sequence_;
  std::size_t certain_ = 0;  // The sequence's first tokens, which no verdict can take back.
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
      logits_(checked_mul(settings.max_running, row_size_ * sizeof(float))) {
  runner_.check_cache(cache_);
  items_.reserve(settings.max_running);
  served_.reserve(settings.max_running);
}

std::unique_ptr<scheduler::Drafter::Follower> ModelDrafter::follow(const scheduler::Job& job) {
  return std::make_unique<Reader>(*this, job);
}

// How many of its unread tokens the reader may add to a pass.
std::size_t ModelDrafter::affordable(const StepShape& shape, const Reader& reader,
                                     Time limit) const noexcept {
  std::size_t count = std::min(reader.unread().size(), settings_.chunk - shape.rows);
  const std::size_t least = shape.rows == 0 ? least_piece : 2;
  while (count > least &&
         (passes_ < unpriced_passes || cost_.predict(reader.added_to(shape, count)) > limit)) {
    count = std::max(least, count * 3 / 4);
  }
  return count;
}

Time ModelDrafter::guess(std::span<const Question> questions, Time limit) noexcept {
  const Time start = clock_.now();
  items_.clear();
  served_.clear();
  StepShape shape;
  for (const Question& question : questions) {
    auto& reader = static_cast<Reader&>(*question.follower);
    const std::size_t count = affordable(shape, reader, limit);
    kv::PageSequence& sequence = reader.sequence();
    if (count == 0 || sequence.pages_needed(count, count) > cache_.pool.available()) continue;
    sequence.reserve(count, count);
    shape = reader.added_to(shape, count);
    items_.push_back({&sequence, reader.unread().first(count), count == reader.unread().size()});
    served_.push_back(question);
  }
  if (items_.empty()) return 0;

  const Status status = guard([&] {
    std::span logits(logits_.as<float>(), logits_.size() / sizeof(float));
    runner_.forward(cache_, items_, logits);
    for (std::size_t i = 0; i < items_.size(); ++i) {
      if (items_[i].logits == 0) continue;
      auto& reader = static_cast<Reader&>(*served_[i].follower);
      *served_[i].answer = reader.choose(logits.first(vocabulary_));
      logits = logits.subspan(row_size_);
    }
  });
  const Time elapsed = clock_.now() - start;
  if (!status) {
    for (const Question& question : served_) static_cast<Reader&>(*question.follower).give_up();
  } else if (passes_++ != 0) {
    cost_.observe(shape, elapsed);
  }
  return elapsed;
}

}  // namespace drywood::speculative
