// Fine-tuning a quantized model's scales, by distilling from the model that it was made from.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <limits>
#include <memory>
#include <span>

#include "drywood/host.hpp"
#include "drywood/model.hpp"

namespace drywood::tune {

/// Long work calls this now and then. It reports progress, and throws if the work is to stop.
using CancelCheck = std::function<void()>;

/// How far a model's predictions are from the float model's.
struct Divergence {
  double nats = 0;  ///< The mean KL divergence of the next token.
  double top1 = 0;  ///< The share of positions at which the likeliest tokens agree.
};

struct TuningJob {
  Model teacher;  ///< Quantized, with the student's vocabulary.
  Model student;
  /// Gives the sequence for a step. It must depend only on the number of the step, and stay valid
  /// until the next call.
  std::function<std::span<const Token>(std::uint64_t step, const CancelCheck&)> text{};
  std::size_t max_tokens = 0;  ///< The most tokens in a sequence.
  /// Measures a model's divergence on held-out text.
  std::function<Divergence(const Model&, const CancelCheck&)> evaluate{};
  Divergence initial{};  ///< What `evaluate` gives for the student.
  /// Both limits count the runs that this one resumes.
  double seconds = 0;
  std::uint64_t steps = std::numeric_limits<std::uint64_t>::max();
  /// If set, the state is saved here every minute and on cancellation, and a file that is there
  /// already, for this student, is resumed. It is never removed.
  std::filesystem::path checkpoint{};
  ProgressCallback progress{};  ///< Counts the milliseconds that are left of the budget.
};

struct TuningResult {
  Divergence best;  ///< Never worse than `TuningJob::initial`.
  std::uint64_t tokens = 0;
  double seconds = 0;
};

/// Trains until a limit is reached or the held-out divergence has stopped falling, and writes the
/// best model that was evaluated, which may be the student itself. For a given number of steps, the
/// result depends neither on the threads nor on interruptions.
TuningResult tune(const TuningJob& job, const std::filesystem::path& output,
                  const std::shared_ptr<Executor>& executor);

}  // namespace drywood::tune
