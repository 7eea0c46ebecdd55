#include "quantize/tuning.hpp"

#include <algorithm>
#include <random>

#include "quantize/divergence.hpp"

namespace drywood {
namespace {

double tuning_seconds(const QuantizeOptions& options) {
  return options.tune_time.count() != 0 ? options.tune_time.count() / 1000 : 1800;
}

ProgressCallback relay_to(const tune::Pulse& pulse) {
  return [&pulse](const Progress&) {
    pulse();
    return true;
  };
}

/// The sequence for each step: new ones that the teacher writes, or the user's file, round and
/// round. What calibration was fitted to comes last, because it hides the errors that are left.
class Lessons {
 public:
  Lessons(const FloatModel& source, const Model& teacher, const CalibrationText& text,
          const QuantizeOptions& options, const std::shared_ptr<Executor>& executor)
      : teacher_(teacher),
        executor_(executor),
        samples_(options.text.empty()),
        used_(text.held_out.size() + text.fitting.size()) {
    if (samples_) return;
    Sequences spare =
        read_calibration_text(source.model(), options.text, text.fitting.size()).spare;
    std::mt19937_64 random(spare.size());
    for (std::size_t i = spare.size(); i > 0; --i) {
      std::swap(spare[i - 1], spare[random() % i]);
      known_.push_back(std::move(spare[i - 1]));
    }
    known_.insert(known_.end(), text.fitting.begin(), text.fitting.end());
  }

  std::span<const Token> at(std::size_t step, const tune::Pulse& pulse) {
    if (!samples_) return known_[step % known_.size()];
    if (step - first_written_ >= written_.size()) {
      written_ = sample_sequences(teacher_, used_ + step, written_at_once, executor_,
                                  ProgressMeter(relay_to(pulse)));
      first_written_ = step;
    }
    return written_[step - first_written_];
  }

 private:
  static constexpr std::size_t written_at_once = 24;

  const Model& teacher_;
  std::shared_ptr<Executor> executor_;
  bool samples_;
  std::size_t used_;  ///< How many sequences calibration took.
  Sequences known_;
  Sequences written_;
  std::size_t first_written_ = 0;
};

}  // namespace

double calibration_share(const FloatModel& source, const QuantizeOptions& options,
                         const Executor& executor) {
  constexpr double seconds_for_a_weight_and_token = 2e-10;  // On one AVX2 core.
  double seconds = 0;
  for (const NamedMatrix& named : source.model().matrices) {
    seconds += static_cast<double>(named.matrix.rows * named.matrix.columns);
  }
  seconds *= seconds_for_a_weight_and_token * static_cast<double>(tokens_to_fit(options)) /
             static_cast<double>(executor.concurrency());
  return seconds / (seconds + tuning_seconds(options));
}

void tune_calibrated(const FloatModel& source, const Model& student, Calibrated& calibrated,
                     const std::filesystem::path& checkpoint, const std::filesystem::path& output,
                     const QuantizeOptions& options, const std::shared_ptr<Executor>& executor,
                     const ProgressMeter& meter) {
  const Model teacher = make_close_copy(source, 8, output, *executor, meter.part(0, 0.002));
  const FloatPredictions wanted(source, calibrated.text.held_out, executor,
                                meter.part(0.002, 0.01));
  Lessons lessons(source, teacher, calibrated.text, options, executor);
  CalibrationReport details = calibrated.report.calibration.value_or(CalibrationReport());

  tune::Job job{.teacher = teacher, .student = student};
  job.text = [&](std::uint64_t step, const tune::Pulse& pulse) { return lessons.at(step, pulse); };
  job.longest = calibration_length(source.description());
  job.judge = [&](const Model& model, const tune::Pulse& pulse) {
    return wanted.compare(model, ProgressMeter(relay_to(pulse)));
  };
  job.first_verdict = {details.divergence, details.top1};
  job.seconds = tuning_seconds(options);
  job.checkpoint = checkpoint;
  job.progress = [&, part = meter.part(0.01, 1)](const Progress& now) {
    part.report(now.stage, now.done, now.total);  // It throws to cancel.
    return true;
  };
  const tune::Outcome outcome = tune::tune(job, output, executor);
  calibrated.report.tuning = {details.divergence, outcome.tokens,
                              Milliseconds(1000 * outcome.seconds)};
  details.divergence = outcome.verdict.nats;
  details.top1 = outcome.verdict.top1;
  calibrated.report.calibration = std::move(details);
}

}  // namespace drywood
