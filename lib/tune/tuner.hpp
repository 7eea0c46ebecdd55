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
using Pulse = std::function<void()>;

/// How far a model's predictions are from the float model's.
struct Divergence {
  double nats = 0;  ///< The mean KL divergence of the next token.
  double top1 = 0;  ///< The share of positions at which the likeliest tokens agree.
};

struct Job {
  Model teacher;  ///< Float or quantized, with the student's vocabulary.
  Model student;
  /// The sequence for a step, which must depend on nothing else, and stay valid until the next
  /// call.
  std::function<std::span<const Token>(std::uint64_t step, const Pulse&)> text{};
  std::size_t longest = 0;  ///< The most tokens in a sequence.
  /// A model's divergence on held-out text.
  std::function<Divergence(const Model&, const Pulse&)> judge{};
  Divergence first_verdict{};  ///< What it says of the student.
  /// Both limits count the runs that this one resumes.
  double seconds = 0;
  std::uint64_t steps = std::numeric_limits<std::uint64_t>::max();
  /// If set, the state is saved here every minute and on cancellation, and a file that is there
  /// already, for this student, is resumed. It is never removed.
  std::filesystem::path checkpoint{};
  ProgressCallback progress{};  ///< In milliseconds of what is left of the budget.
};

struct Outcome {
  Divergence verdict;  ///< Never worse than the first.
  std::uint64_t tokens = 0;
  double seconds = 0;
};

/// Trains until a limit is reached or the held-out divergence has stopped falling, and writes the
/// best model that was judged, which may be the student itself. For a given number of steps, the
/// result depends neither on the threads nor on interruptions.
Outcome tune(const Job& job, const std::filesystem::path& output,
             const std::shared_ptr<Executor>& executor);

}  // namespace drywood::tune
