#include "tune/tuner.hpp"

#include <algorithm>
#include <chrono>

#include "base/error.hpp"
#include "drywood/runner.hpp"
#include "model/dw_model.hpp"
#include "tune/checkpoint.hpp"
#include "tune/network.hpp"

namespace drywood::tune {
namespace {

constexpr double seconds_between_saves = 60;
/// Judgements come each time the steps have grown by half, so they take a small share of any run.
constexpr std::uint64_t first_judged_step = 32;
constexpr std::uint64_t patience = 3;

/// Those that calibration found fit for the student, unless the teacher has float ones.
std::optional<KvType> teacher_pages(const Job& job) {
  if (!job.teacher.info().quantized) return std::nullopt;
  return job.student.info().kv_type;
}

class Run {
 public:
  Run(const Job& job, const std::shared_ptr<Executor>& executor)
      : job_(job),
        identity_(job.student.info().fingerprint),
        backend_(unwrap(make_backend({.executor = executor}))),
        teacher_(unwrap(Runner::create(
            job.teacher,
            {unwrap(make_backend({.isa = job.teacher.info().quantized ? "" : "reference",
                                  .executor = executor}))}))),
        cache_(unwrap(
            KvCache::create(job.teacher, {.context = job.longest, .type = teacher_pages(job)}))),
        student_(job.student),
        products_(*backend_, *executor),
        network_(student_, products_, *backend_, *executor, job.longest),
        gradient_(student_.size()),
        state_(student_.size()) {}

  Outcome finish(const std::filesystem::path& output) {
    begin();
    try {
      train();
      // This one may come soon after the last, so its miss must not stop a run that resumes.
      if (state_.tally.judged_steps != state_.optimizer.steps) judge();
      report(budget());
    } catch (const Failure& failure) {
      if (failure.error().code == ErrorCode::cancelled) save();
      throw;
    }
    save();
    student_.set(state_.best);
    write_dw(output, student_.impl());
    const RunState::Tally& tally = state_.tally;
    return {tally.best, tally.tokens, tally.seconds};
  }

 private:
  using Clock = std::chrono::steady_clock;
  struct OutOfTime {};

  double elapsed() const { return std::chrono::duration<double>(Clock::now() - started_).count(); }
  double seconds() const { return earlier_seconds_ + elapsed(); }

  std::uint64_t budget() const {
    return static_cast<std::uint64_t>(std::max(job_.seconds - earlier_seconds_, 0.0) * 1000) + 1;
  }

  void begin() {
    if (!job_.checkpoint.empty() && file_present(job_.checkpoint)) {
      load_checkpoint(job_.checkpoint, identity_, state_);
      earlier_seconds_ = state_.tally.seconds;
      return;
    }
    state_.tally.best = job_.first_verdict;
    state_.tally.last_nats = job_.first_verdict.nats;
    save();  // A path that cannot be written shows now, not after an hour.
  }

  /// Only whole steps and judgements change the state, so it can be saved wherever a pulse throws.
  void train() {
    const RunState::Tally& tally = state_.tally;
    const std::uint64_t& steps = state_.optimizer.steps;
    const Pulse timed_pulse = [&] {
      if (seconds() + tally.judging_seconds >= job_.seconds) throw OutOfTime();
      pulse();
    };
    try {
      while (steps < job_.steps && tally.misses < patience) {
        timed_pulse();
        if (steps >= std::max(first_judged_step, tally.judged_steps * 3 / 2)) {
          if (!judge()) ++state_.tally.misses;
        } else {
          step(job_.text(steps, timed_pulse));
        }
        if (seconds() - tally.seconds >= seconds_between_saves) save();
      }
    } catch (const OutOfTime&) {
      return;  // With room for the last judgement.
    }
  }

  void step(std::span<const Token> tokens) {
    const std::size_t vocabulary = job_.teacher.info().vocabulary;
    Sequence sequence = unwrap(cache_.sequence());
    const auto teach = [&](std::size_t first, std::size_t count, float* logits) {
      const ForwardItem item{&sequence, tokens.subspan(first, count), count};
      unwrap(teacher_.forward({&item, 1}, {logits, count * vocabulary}));
    };
    student_.set(state_.optimizer.current);
    descend(state_.optimizer, gradient_, network_.run(tokens, teach, gradient_));
    state_.tally.tokens += tokens.size();
  }

  /// Returns whether the model has gained since the last time. Early on the gradients' noise makes
  /// it worse than the student, and only the average of many steps wins that back.
  bool judge() {
    RunState::Tally& tally = state_.tally;
    const double start = elapsed();
    student_.set(state_.optimizer.average);
    const Divergence found = job_.judge(student_.model(), [&] { pulse(); });
    tally.judging_seconds = elapsed() - start;
    tally.judged_steps = state_.optimizer.steps;
    if (found.nats < tally.best.nats) {
      tally.best = found;
      state_.best = state_.optimizer.average;
    }
    const bool gained = found.nats < tally.last_nats;
    tally.last_nats = found.nats;
    if (gained) tally.misses = 0;
    return gained;
  }

  void save() {
    state_.tally.seconds = seconds();
    if (!job_.checkpoint.empty()) save_checkpoint(job_.checkpoint, identity_, state_);
  }

  void pulse() const {
    report(std::min(budget() - 1, static_cast<std::uint64_t>(elapsed() * 1000)));
  }

  void report(std::uint64_t done) const {
    if (!job_.progress || job_.progress({"tuning", done, budget()})) return;
    fail(ErrorCode::cancelled, "tuning was cancelled");
  }

  const Job& job_;
  Clock::time_point started_ = Clock::now();
  double earlier_seconds_ = 0;
  std::string identity_;
  std::shared_ptr<Backend> backend_;
  Runner teacher_;
  KvCache cache_;
  Student student_;
  Int8Products products_;
  Network network_;
  std::vector<float> gradient_;
  RunState state_;
};

}  // namespace

Outcome tune(const Job& job, const std::filesystem::path& output,
             const std::shared_ptr<Executor>& executor) {
  const std::size_t vocabulary = job.student.info().vocabulary;
  if (job.teacher.info().vocabulary != vocabulary) {
    fail(ErrorCode::invalid_argument, "the teacher has {} tokens in its vocabulary, the student {}",
         job.teacher.info().vocabulary, vocabulary);
  }
  return Run(job, executor).finish(output);
}

}  // namespace drywood::tune
