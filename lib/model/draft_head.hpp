// The optional part of a `.dw` file that guesses a step's logits before the step has run.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "model/model_impl.hpp"

namespace drywood {

/// A linear map from a token's embedding, and the logits that it was chosen from, to scores for the
/// token after it. Both the logits and the scores cover only a short list of frequent tokens. As in
/// EAGLE (Li et al., 2024) it sees the chosen token, and its scores may stand for the next logits.
struct DraftHead {
  static constexpr std::size_t max_tokens = 1024;

  /// The format and shape of `matrix` for a list of `tokens`.
  static Matrix shape(std::size_t tokens, std::size_t hidden) noexcept {
    return {
        .format = WeightFormat::int5, .rows = tokens, .columns = hidden + 3 * tokens, .span = 128};
  }

  /// Subtracts from logits of `tokens` their own mean, and then each one's usual value.
  void centre(std::span<float> logits) const noexcept;
  /// Makes an input of `matrix` in `row`, which begins with a token's embedding. The logits have
  /// been centred.
  void make_input(std::span<const float> logits, std::span<float> row) const noexcept;

  std::vector<Token> tokens;
  std::span<const float> mean_logits;
  std::span<const float> mean_embedding;
  Matrix matrix;  ///< It has a bias.
};

/// The head of a model's file, if it has one. The model must outlive it.
std::optional<DraftHead> read_draft_head(const ModelImpl& model);

}  // namespace drywood
