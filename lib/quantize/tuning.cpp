#include "quantize/tuning.hpp"

#include <algorithm>
#include <chrono>
#include <random>

#include "base/access.hpp"
#include "model/dw_model.hpp"
#include "quantize/distillation.hpp"
#include "quantize/divergence.hpp"
#include "quantize/draft_fitter.hpp"
#include "quantize/round_model.hpp"

namespace drywood {
namespace {

constexpr std::string_view tuning_stage = "tuning";
constexpr double seconds_between_saves = 60;
/// The second fit takes at most so many times the text of the first. More gains next to nothing,
/// and its activations are in memory.
constexpr std::size_t most_text_growth = 8;
/// What a token costs, in passes of the float model: to fit to, and for the model to write.
constexpr double passes_to_fit = 3;
constexpr double passes_to_write = 1.5;

double tuning_seconds(const QuantizeOptions& options) {
  return options.tune_time.count() != 0 ? options.tune_time.count() / 1000 : 1800;
}

/// An endless list of sequences. First come those of the text that calibration left unused. Then
/// the teacher writes new ones or, with the user's file, all of that file comes round again.
class TrainingText {
 public:
  /// The references must outlive this.
  TrainingText(const FloatModel& source, const Model& teacher, const CalibrationText& text,
               const QuantizeOptions& options, WorkFile& work, std::shared_ptr<Executor> executor)
      : teacher_(teacher),
        work_(work),
        executor_(std::move(executor)),
        samples_(options.text.empty()),
        used_(text.held_out.size() + text.fitting.size()),
        length_(text.fitting.front().size()) {
    const std::size_t fitted = text.fitting.size();
    Sequences spare = samples_ ? builtin_calibration_text(source.model(), fitted).spare
                               : read_calibration_text(source.model(), options.text, fitted).spare;
    std::mt19937_64 random(spare.size());
    for (std::size_t i = spare.size(); i > 0; --i) {
      std::swap(spare[i - 1], spare[random() % i]);
      given_.push_back(std::move(spare[i - 1]));
    }
    if (!samples_) unused_ = given_.size();
    if (!samples_) given_.insert(given_.end(), text.fitting.begin(), text.fitting.end());
  }

  bool samples() const noexcept { return samples_; }
  /// How many come before one that calibration has used.
  std::size_t unused() const noexcept { return unused_; }

  /// `meter` only lets the host cancel.
  std::vector<Token> at(std::size_t index, const ProgressMeter& meter) {
    if (!samples_ || index < given_.size()) return given_[index % given_.size()];
    index -= given_.size();
    const std::size_t first = index / sampled_at_once * sampled_at_once;
    const std::string name = format_text("text {}", first);
    if (!work_.has(name)) {
      work_.put(name, joined(sample_sequences(teacher_, used_ + first, sampled_at_once, executor_,
                                              meter)));
    }
    const std::vector<Token> tokens = work_.get<Token>(name);
    const Token* start = &tokens[(index - first) * length_];
    return {start, start + length_};
  }

 private:
  static constexpr std::size_t sampled_at_once = 32;

  const Model& teacher_;
  WorkFile& work_;
  std::shared_ptr<Executor> executor_;
  bool samples_;
  std::size_t used_;  ///< At least as many sequences as calibration had the model write.
  std::size_t length_;
  std::size_t unused_ = SIZE_MAX;
  Sequences given_;
};

class TuningRun {
 public:
  TuningRun(const FloatModel& source, const Calibrated& first, const CheckpointFolder* folder,
            const std::filesystem::path& output, const QuantizeOptions& options,
            const std::shared_ptr<Executor>& executor, const ProgressMeter& meter)
      : source_(source),
        first_(first),
        folder_(folder),
        output_(output),
        options_(options),
        executor_(executor),
        meter_(meter),
        work_(folder != nullptr ? folder->open_tuning() : WorkFile(output, 0)),
        earlier_seconds_(work_.has("seconds") ? work_.get<double>("seconds").at(0) : 0),
        wanted_(source, first.text.held_out, executor, meter.part(0, 0.005)),
        pass_seconds_(measure_pass()),
        teacher_(make_proxy(source, 8, output, *executor, meter.part(0.005, 0.01))),
        text_(source, teacher_, first.text, options, work_, executor) {}

  QuantizeReport finish(const Model& model) {
    const ScratchPath trial(output_);
    std::optional<QuantizeReport> second;
    try {
      const bool pruned = options_.prune_ffn != 0 || options_.drop_layers != 0;
      second = pruned ? repair(model, trial.path()) : fit_more_text(trial.path());
    } catch (const Failure& failure) {
      if (failure.error().code == ErrorCode::cancelled) save_seconds();
      throw;
    }
    QuantizeReport report = first_.report;
    const CalibrationReport before = report.calibration.value_or(CalibrationReport());
    Model best = model;
    if (second) {
      const Model tuned = unwrap(Model::open(trial.path(), {.map = os::can_remove_mapped_files}));
      const Divergence found =
          wanted_.compare(tuned, {&second->kv_type, 1}, meter_.part(0.99, 0.995))[0];
      if (found.nats < before.divergence) {
        CalibrationReport details = second->calibration.value_or(before);
        details.divergence = found.nats;
        details.top1 = found.top1;
        details.dropped_layers = before.dropped_layers;
        report = *second;
        report.calibration = std::move(details);
        best = tuned;
      }
    }
    save_seconds();
    report.tuning = {before.divergence, tokens_, Milliseconds(1000 * seconds())};
    report.bytes = write_finished(output_, best, options_, executor_, meter_.part(0.995, 1));
    return report;
  }

 private:
  using Clock = std::chrono::steady_clock;

  double elapsed() const { return std::chrono::duration<double>(Clock::now() - started_).count(); }
  double seconds() const { return earlier_seconds_ + elapsed(); }
  void save_seconds() { work_.put("seconds", std::array{seconds()}); }

  /// The time that the float model has just taken for a sequence. A run that resumes keeps the
  /// first run's figure, so that it makes the same plan.
  double measure_pass() {
    const auto sequences = static_cast<double>(first_.text.held_out.size());
    if (!work_.has("pass")) work_.put("pass", std::array{elapsed() / sequences + 1e-9});
    return work_.get<double>("pass").at(0);
  }

  std::optional<QuantizeReport> fit_more_text(const std::filesystem::path& path) {
    CalibrationText text = first_.text;
    const std::size_t fitted = text.fitting.size();
    const double each = passes_to_fit + (text_.samples() ? passes_to_write : 0);
    const double affordable = std::min(tuning_seconds(options_) / (each * pass_seconds_),
                                       static_cast<double>(most_text_growth * fitted));
    const auto total = std::max(static_cast<std::size_t>(affordable), fitted);
    const std::size_t more = std::min(total - fitted, text_.unused());
    if (2 * more < fitted) return std::nullopt;
    const double written = 1 - 0.99 * passes_to_fit / each;
    for (std::size_t i = 0; i < more; ++i) {
      const double done = 0.01 + (written - 0.01) * ProgressMeter::fraction(i, more);
      text.fitting.push_back(text_.at(i, meter_.part(done, done)));
    }
    tokens_ = token_count(text.fitting);
    return fit_again(source_, std::move(text), path, meter_.part(written, 0.99));
  }

  std::optional<QuantizeReport> repair(const Model& model, const std::filesystem::path& path) {
    const std::size_t length = first_.text.fitting.front().size();
    const double budget = tuning_seconds(options_);
    const double fit_seconds =
        passes_to_fit * pass_seconds_ * static_cast<double>(first_.text.fitting.size());
    const double deadline = std::max(budget - fit_seconds, budget / 2);
    const double trained = 0.99 * deadline / budget;
    const auto used = [&] { return std::min(seconds() / deadline, 1.0); };
    const auto now = [&] {
      const double done = 0.01 + (trained - 0.01) * used();
      return meter_.part(done, done);
    };

    const bool resumes = work_.has("weights");
    if (!resumes && used() >= 1) return std::nullopt;
    // Starting from 8 bits keeps the first fit's rounding errors out of the result. A run that
    // resumes needs only the shapes.
    Distiller distiller(teacher_, resumes ? model : fit_widest(path, now()), length, executor_);
    std::size_t steps = resumes ? distiller.load(work_) : 0;
    double saved = seconds();
    const auto save = [&] {
      if (folder_ != nullptr && steps > 0) {
        distiller.save(work_, steps);
        work_.put("weights", std::array{steps});
      }
      save_seconds();
      saved = seconds();
    };
    // Only whole steps change the weights, so they can be saved wherever the host cancels.
    try {
      for (std::size_t taken = 0; used() < 1; ++taken) {
        now().report(tuning_stage, 0, 1);
        const bool measures = taken < Distiller::measuring_steps;
        distiller.step(text_.at(measures ? taken : steps, now()), static_cast<float>(1 - used()));
        steps += measures ? 0 : 1;
        if (seconds() - saved >= seconds_between_saves) save();
      }
    } catch (const Failure& failure) {
      if (failure.error().code == ErrorCode::cancelled) save();
      throw;
    }
    save();
    tokens_ = steps * length;
    if (steps == 0 || !distiller.is_finite()) return std::nullopt;
    return fit_again(distiller.finish(), first_.text, path, meter_.part(trained, 0.99));
  }

  Model fit_widest(const std::filesystem::path& path, const ProgressMeter& meter) const {
    QuantizeOptions options = options_;
    options.bits = options.head_bits = 8;
    options.size = 0;
    fit(source_, first_.text, options, path, meter);
    return unwrap(Model::open(path, {.map = false}));
  }

  QuantizeReport fit_again(const FloatModel& source, CalibrationText text,
                           const std::filesystem::path& path, const ProgressMeter& meter) const {
    QuantizeOptions options = options_;
    options.prune_ffn = 0;
    options.drop_layers = 0;
    return fit(source, std::move(text), options, path, meter);
  }

  QuantizeReport fit(const FloatModel& source, CalibrationText text, QuantizeOptions options,
                     const std::filesystem::path& path, const ProgressMeter& meter) const {
    options.text_tokens = token_count(text.fitting);
    const std::uint64_t bytes = check_calibration(source, options).work;
    WorkFile work =
        folder_ != nullptr ? folder_->open_work(bytes, 1 + tokens_) : WorkFile(output_, bytes);
    const bool descends = options.bits != 8;  // At 8 bits there is next to nothing to gain.
    return calibrate_on(source, std::move(text), descends, path, options, work, executor_, meter)
        .report;
  }

  const FloatModel& source_;
  const Calibrated& first_;
  const CheckpointFolder* folder_;
  const std::filesystem::path& output_;
  const QuantizeOptions& options_;
  std::shared_ptr<Executor> executor_;
  ProgressMeter meter_;
  WorkFile work_;
  double earlier_seconds_;
  Clock::time_point started_ = Clock::now();
  FloatPredictions wanted_;
  double pass_seconds_;
  Model teacher_;
  TrainingText text_;
  std::uint64_t tokens_ = 0;
};

}  // namespace

double calibration_fraction(const FloatModel& source, const QuantizeOptions& options,
                            const Executor& executor) {
  constexpr double seconds_for_a_weight_and_token = 6e-11;  // On one AVX2 core.
  double seconds = 0;
  for (const auto& [id, matrix, stored] : source.model().matrices) {
    // Rounding an expert takes about as long again as the tokens that choose it.
    const double share = !id.part ? 1 : id.layer ? 2 * expert_share(source.config()) : 0;
    seconds += share * static_cast<double>(matrix.rows * matrix.columns);
  }
  seconds *= seconds_for_a_weight_and_token *
             static_cast<double>(tokens_to_fit(source.config(), options)) /
             static_cast<double>(executor.concurrency());
  return seconds / (seconds + tuning_seconds(options));
}

QuantizeReport tune_calibrated(const FloatModel& source, const Model& model,
                               const Calibrated& calibrated, const CheckpointFolder* folder,
                               const std::filesystem::path& output, const QuantizeOptions& options,
                               const std::shared_ptr<Executor>& executor,
                               const ProgressMeter& meter) {
  const FloatMode mode;
  return TuningRun(source, calibrated, folder, output, options, executor, meter).finish(model);
}

}  // namespace drywood
