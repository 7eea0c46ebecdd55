// The text that a model is fitted to: the user's or, so that no corpus has to ship, text that the
// model samples itself.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <vector>

#include "model/model_impl.hpp"
#include "quantize/progress_meter.hpp"

namespace drywood {

/// Token sequences of one length. The model reads each from an empty cache.
using Sequences = std::vector<std::vector<Token>>;

struct CalibrationText {
  Sequences fitting;
  Sequences held_out;  ///< For measuring only.
  Sequences spare{};   ///< The rest of the user's file.
};

inline std::size_t token_count(const Sequences& sequences) {
  return sequences.size() * sequences.front().size();
}

constexpr std::size_t max_calibration_bytes = std::size_t{64} << 20;

/// 512 tokens, or the model's context if that is shorter.
std::size_t calibration_length(const ModelConfig& config);

/// Cuts a file into sequences, and takes `fitting` of them and the held-out ones from all over it,
/// or fewer if it is short. The file is plain text, or JSONL with an object of "messages" or "text"
/// on each line. Throws if it has too little text.
CalibrationText read_calibration_text(const ModelImpl& model, const std::filesystem::path& file,
                                      std::size_t fitting);

/// Sequences `first` to `first + count` of an endless list that quantized `model` writes at
/// temperature 1. Each depends only on the model and its number. One in four is a chat, if there
/// is a template; the others continue from a random token.
Sequences sample_sequences(const Model& model, std::size_t first, std::size_t count,
                           const std::shared_ptr<Executor>& executor,
                           const ProgressMeter& meter = {});

/// The held-out sequences are the first of that list, and those for fitting follow.
CalibrationText sample_calibration_text(const Model& model, std::size_t fitting,
                                        const std::shared_ptr<Executor>& executor,
                                        const ProgressMeter& meter = {});

}  // namespace drywood
