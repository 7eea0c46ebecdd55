#include "quantize/tuning.hpp"

#include <algorithm>
#include <random>

#include "quantize/divergence.hpp"
#include "quantize/round_model.hpp"

namespace drywood {
namespace {

double tuning_seconds(const QuantizeOptions& options) {
  return options.tune_time.count() != 0 ? options.tune_time.count() / 1000 : 1800;
}

ProgressCallback relay_to(const tune::CancelCheck& check) {
  return [&check](const Progress&) {
    check();
    return true;
  };
}

/// Gives the sequence for each step: the rest of the built-in text and then what the teacher
/// samples, or those of the user's file, repeated as needed. The sequences that calibration was
/// fitted to come last, because the model's errors on them are untypically small.
class TrainingText {
 public:
  TrainingText(const FloatModel& source, const Model& teacher, const CalibrationText& text,
               const QuantizeOptions& options, const std::shared_ptr<Executor>& executor)
      : teacher_(teacher),
        executor_(executor),
        samples_(options.text.empty()),
        used_(text.held_out.size() + text.fitting.size()) {
    Sequences spare =
        samples_ ? builtin_calibration_text(source.model(), text.fitting.size()).spare
                 : read_calibration_text(source.model(), options.text, text.fitting.size()).spare;
    std::mt19937_64 random(spare.size());
    for (std::size_t i = spare.size(); i > 0; --i) {
      std::swap(spare[i - 1], spare[random() % i]);
      from_file_.push_back(std::move(spare[i - 1]));
    }
    if (!samples_) from_file_.insert(from_file_.end(), text.fitting.begin(), text.fitting.end());
  }

  std::span<const Token> at(std::size_t step, const tune::CancelCheck& check) {
    if (!samples_ || step < from_file_.size()) return from_file_[step % from_file_.size()];
    if (step - first_sampled_ >= sampled_.size()) {
      sampled_ = sample_sequences(teacher_, used_ + step, sampled_at_once, executor_,
                                  ProgressMeter(relay_to(check)));
      first_sampled_ = step;
    }
    return sampled_[step - first_sampled_];
  }

 private:
  static constexpr std::size_t sampled_at_once = 24;

  const Model& teacher_;
  std::shared_ptr<Executor> executor_;
  bool samples_;
  std::size_t used_;  ///< How many sequences calibration took.
  Sequences from_file_;
  Sequences sampled_;
  std::size_t first_sampled_ = 0;
};

}  // namespace

double calibration_fraction(const FloatModel& source, const QuantizeOptions& options,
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
  const Model teacher = make_proxy(source, 8, output, *executor, meter.part(0, 0.002));
  FloatPredictions wanted(source, calibrated.text.held_out, executor, meter.part(0.002, 0.01));
  TrainingText text(source, teacher, calibrated.text, options, executor);
  CalibrationReport details = calibrated.report.calibration.value_or(CalibrationReport());

  tune::TuningJob job{.teacher = teacher, .student = student};
  job.text = [&](std::uint64_t step, const tune::CancelCheck& check) {
    return text.at(step, check);
  };
  job.max_tokens = calibration_length(source.config());
  job.evaluate = [&](const Model& model, const tune::CancelCheck& check) {
    return wanted.compare(model, {&model.info().kv_type, 1}, ProgressMeter(relay_to(check)))[0];
  };
  job.initial = {details.divergence, details.top1};
  job.seconds = tuning_seconds(options);
  job.checkpoint = checkpoint;
  job.progress = [&, part = meter.part(0.01, 1)](const Progress& now) {
    part.report(now.stage, now.done, now.total);  // It throws to cancel.
    return true;
  };
  const tune::TuningResult result = tune::tune(job, output, executor);
  calibrated.report.tuning = {details.divergence, result.tokens,
                              Milliseconds(1000 * result.seconds)};
  details.divergence = result.best.nats;
  details.top1 = result.best.top1;
  calibrated.report.calibration = std::move(details);
}

}  // namespace drywood
