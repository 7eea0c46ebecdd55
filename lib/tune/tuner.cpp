#include "tune/tuner.hpp"

#include <algorithm>
#include <chrono>

#include "base/checked.hpp"
#include "base/error.hpp"
#include "drywood/runner.hpp"
#include "model/dw_model.hpp"
#include "tune/optimizer.hpp"
#include "tune/training_pass.hpp"

namespace drywood::tune {
namespace {

constexpr double seconds_between_saves = 60;
/// An evaluation comes each time the number of steps has grown by half, so evaluations take a small
/// part of any run.
constexpr std::uint64_t first_evaluated_step = 32;
constexpr std::uint64_t patience = 3;

struct RunState {
  explicit RunState(std::size_t size) : optimizer(size), best(size) {}

  /// A checkpoint stores these as they lie in memory.
  struct Counters {
    double seconds = 0;
    double evaluation_seconds = 0;  ///< How long the last evaluation took.
    std::uint64_t tokens = 0;
    std::uint64_t evaluated_steps = 0;  ///< The number of steps at the last evaluation.
    std::uint64_t stalls = 0;           ///< Consecutive evaluations that did not improve.
    double last_nats = 0;
    Divergence best;
  };

  OptimizerState optimizer;
  std::vector<float> best;  ///< The parameters with the least held-out divergence so far.
  Counters counters;
};

/// Calls `visit(name, values)` for each stored part.
template <class State, class Visit>
void visit_parts(State& state, const Visit& visit) {
  visit("current", std::span(state.optimizer.current));
  visit("average", std::span(state.optimizer.average));
  visit("momentum", std::span(state.optimizer.momentum));
  visit("variance", std::span(state.optimizer.variance));
  visit("steps", std::span(&state.optimizer.steps, 1));
  visit("loss", std::span(&state.optimizer.loss, 1));
  visit("best", std::span(state.best));
  visit("tally", std::span(&state.counters, 1));
}

// A checkpoint uses the `.dw` container for its checksums, and is replaced whole or not at all.
// `identity` is the fingerprint of the student.
void save_checkpoint(const std::filesystem::path& path, const std::string& identity,
                     const RunState& state) {
  std::vector<DwWriter::Entry> entries;
  visit_parts(state, [&](const char* name, auto values) {
    entries.push_back({name, values.size_bytes()});
  });
  DwWriter writer(path, Json::Object{{"tuning", identity}}, std::move(entries));
  visit_parts(state, [&](const char*, auto values) { writer.append(std::as_bytes(values)); });
  writer.commit();
}

void load_checkpoint(const std::filesystem::path& path, const std::string& identity,
                     RunState& state) {
  const SharedBytes bytes = load_file(path, false);
  const Result<bool> ours = guard([&] {
    const DwFile file(bytes, display(path));
    if (file.manifest()["tuning"].string() != identity) return false;
    visit_parts(state, [&](const char* name, auto values) {
      const std::span<const std::byte> stored = file.verified_tensor(name).bytes;
      if (stored.size() != round_up(values.size_bytes(), cache_line)) {
        fail(ErrorCode::corrupt, "{} has the wrong size", name);
      }
      std::copy_n(stored.begin(), values.size_bytes(), std::as_writable_bytes(values).begin());
    });
    return true;
  });
  // The container's messages speak of models, so they are replaced.
  if (!ours && !is_system_failure(ours.error())) {
    fail(ErrorCode::corrupt, "{}: this is not a whole tuning checkpoint. Delete it to start anew",
         display(path));
  }
  if (!unwrap(ours)) {
    fail(ErrorCode::invalid_argument,
         "{}: this checkpoint is from tuning with another model. Delete it to start anew",
         display(path));
  }
}

class TuningRun {
 public:
  TuningRun(const TuningJob& job, const std::shared_ptr<Executor>& executor)
      : job_(job),
        identity_(job.student.info().fingerprint),
        backend_(unwrap(make_backend({.executor = executor}))),
        teacher_(
            unwrap(Runner::create(job.teacher, {unwrap(make_backend({.executor = executor}))}))),
        cache_(unwrap(KvCache::create(
            job.teacher, {.context = job.max_tokens, .type = job.student.info().kv_type}))),
        student_(job.student),
        products_(*backend_, *executor),
        pass_(student_.impl(), &student_, products_, backend_, *executor, job.max_tokens),
        gradient_(student_.size()),
        state_(student_.size()) {}

  TuningResult finish(const std::filesystem::path& output) {
    begin();
    try {
      train();
      // The final evaluation may come soon after the one before, so it does not count as a stall,
      // which could stop a run that resumes.
      if (state_.counters.evaluated_steps != state_.optimizer.steps) evaluate();
      report(budget());
    } catch (const Failure& failure) {
      if (failure.error().code == ErrorCode::cancelled) save();
      throw;
    }
    save();
    student_.set(state_.best);
    write_dw(output, student_.impl());
    const RunState::Counters& counters = state_.counters;
    return {counters.best, counters.tokens, counters.seconds};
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
      earlier_seconds_ = state_.counters.seconds;
      return;
    }
    state_.counters.best = job_.initial;
    state_.counters.last_nats = job_.initial.nats;
    save();  // This reports a path that cannot be written now, not after an hour.
  }

  /// Only whole steps and evaluations change the state, so it can be saved wherever a check throws.
  void train() {
    const RunState::Counters& counters = state_.counters;
    const std::uint64_t& steps = state_.optimizer.steps;
    const CancelCheck check_with_deadline = [&] {
      if (seconds() + counters.evaluation_seconds >= job_.seconds) throw OutOfTime();
      check();
    };
    try {
      while (steps < job_.steps && counters.stalls < patience) {
        check_with_deadline();
        if (steps >= std::max(first_evaluated_step, counters.evaluated_steps * 3 / 2)) {
          if (!evaluate()) ++state_.counters.stalls;
        } else {
          step(job_.text(steps, check_with_deadline));
        }
        if (seconds() - counters.seconds >= seconds_between_saves) save();
      }
    } catch (const OutOfTime&) {
      return;  // There is still time for the final evaluation.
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
    descend(state_.optimizer, gradient_, pass_.run(tokens, teach, gradient_));
    state_.counters.tokens += tokens.size();
  }

  /// Returns whether the model is better than at the last evaluation. Comparing with the original
  /// would stop too soon: the noise of the first gradients makes the model worse, and only the
  /// average of many steps recovers from that.
  bool evaluate() {
    RunState::Counters& counters = state_.counters;
    const double start = elapsed();
    student_.set(state_.optimizer.average);
    const Divergence found = job_.evaluate(student_.model(), [&] { check(); });
    counters.evaluation_seconds = elapsed() - start;
    counters.evaluated_steps = state_.optimizer.steps;
    if (found.nats < counters.best.nats) {
      counters.best = found;
      state_.best = state_.optimizer.average;
    }
    const bool gained = found.nats < counters.last_nats;
    counters.last_nats = found.nats;
    if (gained) counters.stalls = 0;
    return gained;
  }

  void save() {
    state_.counters.seconds = seconds();
    if (!job_.checkpoint.empty()) save_checkpoint(job_.checkpoint, identity_, state_);
  }

  void check() const {
    report(std::min(budget() - 1, static_cast<std::uint64_t>(elapsed() * 1000)));
  }

  void report(std::uint64_t done) const {
    if (!job_.progress || job_.progress({"tuning", done, budget()})) return;
    fail(ErrorCode::cancelled, "tuning was cancelled");
  }

  const TuningJob& job_;
  Clock::time_point started_ = Clock::now();
  double earlier_seconds_ = 0;
  std::string identity_;
  std::shared_ptr<Backend> backend_;
  Runner teacher_;
  KvCache cache_;
  Student student_;
  Int8Products products_;
  TrainingPass pass_;
  std::vector<float> gradient_;
  RunState state_;
};

}  // namespace

TuningResult tune(const TuningJob& job, const std::filesystem::path& output,
                  const std::shared_ptr<Executor>& executor) {
  const std::size_t vocabulary = job.student.info().vocabulary;
  if (job.teacher.info().vocabulary != vocabulary) {
    fail(ErrorCode::invalid_argument, "the teacher has {} tokens in its vocabulary, the student {}",
         job.teacher.info().vocabulary, vocabulary);
  }
  return TuningRun(job, executor).finish(output);
}

}  // namespace drywood::tune
