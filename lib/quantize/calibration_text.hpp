// The text that a model is fitted to: the user's, or the built-in text followed by what the model
// writes.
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
  Sequences spare{};   ///< The rest of the user's file, or of the built-in text.
};

inline std::size_t token_count(const Sequences& sequences) {
  return sequences.size() * sequences.front().size();
}

inline std::vector<Token> joined(const Sequences& sequences) {
  std::vector<Token> tokens;
  for (const auto& sequence : sequences)
    tokens.insert(tokens.end(), sequence.begin(), sequence.end());
  return tokens;
}

constexpr std::size_t max_calibration_bytes = std::size_t{64} << 20;

/// 256 tokens, or the model's context if that is shorter.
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

/// Up to `fitting` sequences from the start of the built-in text, and held-out ones from its end.
CalibrationText builtin_calibration_text(const ModelImpl& model, std::size_t fitting);
/// The prompts of `builtin_requests`, of any length: chats, or plain text for a model without a
/// usable template. Those that the model cannot read are left out.
Sequences encode_builtin_requests(const ModelImpl& model);
/// How many sequences `text` lacks for `fitting` of them and the held-out ones that go with those.
std::size_t missing_sequences(const CalibrationText& text, std::size_t fitting);
/// `tokens` are that many sequences, back to back.
void add_missing_sequences(CalibrationText& text, std::size_t fitting,
                           std::span<const Token> tokens);

}  // namespace drywood
