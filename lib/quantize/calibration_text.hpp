// The text that a model is fitted to: the user's, or the model's own.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <vector>

#include "model/model_impl.hpp"
#include "quantize/progress_meter.hpp"

namespace drywood {

/// All of one length. Each is read from an empty cache.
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
std::size_t calibration_length(const Description& description);

/// How many sequences to hold out beside so many for fitting.
std::size_t held_out_count(std::size_t fitting);

/// BOS, if the tokenizer puts one before a text.
std::optional<Token> opening_token(const Tokenizer& tokenizer);

/// For whole conversations, on a fixed date, so that a template gives the same tokens every day.
RenderOptions timeless_rendering();

/// Cuts a file into sequences and takes them from all over it: `fitting` of them and those to hold
/// out, or as many as it has. It is plain text, or JSONL with an object of "messages" or "text" on
/// each line. Throws if there is too little.
CalibrationText read_calibration_text(const ModelImpl& model, const std::filesystem::path& file,
                                      std::size_t fitting);

/// Sequences `first` to `first + count` of an endless list that quantized `model` writes at
/// temperature 1. Each depends only on the model and its number. One in four is a chat, if there
/// is a template; the others go on from a random token.
Sequences sample_sequences(const Model& model, std::size_t first, std::size_t count,
                           const std::shared_ptr<Executor>& executor,
                           const ProgressMeter& meter = {});

/// The held-out sequences are the first of that list, and those for fitting follow.
CalibrationText sample_calibration_text(const Model& model, std::size_t fitting,
                                        const std::shared_ptr<Executor>& executor,
                                        const ProgressMeter& meter = {});

}  // namespace drywood
