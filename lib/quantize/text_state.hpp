// The calibration text as it stands between two layers, or the gradients by that.
#pragma once

#include <span>
#include <vector>

#include "quantize/calibration_text.hpp"
#include "quantize/float_matrix.hpp"
#include "tune/sequence_state.hpp"

namespace drywood {

class TextState {
 public:
  TextState() = default;
  /// It starts as zeros. `text` must outlive it.
  TextState(const ModelConfig& config, const Sequences& text)
      : text_(&text),
        length_(text.front().size()),
        tokens_(token_count(text)),
        hidden_(config.hidden),
        shared_(tune::SharedKv(config, length_).size()),
        values_(checked_add(checked_mul(tokens_, hidden_), checked_mul(text.size(), shared_))) {}

  static std::uint64_t bytes_for(const ModelConfig& config, std::size_t tokens) {
    return std::uint64_t{tokens} * (config.hidden + tune::SharedKv(config, 1).size()) *
           sizeof(float);
  }

  std::size_t length() const noexcept { return length_; }
  std::size_t tokens() const noexcept { return tokens_; }
  std::size_t hidden() const noexcept { return hidden_; }

  /// The residual stream of a token. Those of all sequences follow one another.
  float* operator[](std::size_t token) { return values_.data() + token * hidden_; }
  /// The sequence that starts with this token.
  tune::SequenceState sequence(std::size_t first) {
    return {(*text_)[first / length_], (*this)[first],
            shared_kv().data() + first / length_ * shared_};
  }
  /// The residual stream, and then the shared keys and values.
  std::span<float> values() { return values_; }
  std::span<float> stream() { return values().first(tokens_ * hidden_); }
  std::span<float> shared_kv() { return values().subspan(tokens_ * hidden_); }

  /// Calls `body` with the first token of each sequence.
  template <class Body>
  void for_sequences(const ProgressMeter& meter, std::string_view stage, const Body& body) const {
    for (std::size_t first = 0; first < tokens_; first += length_) {
      body(first);
      meter.report(stage, first + length_, tokens_);
    }
  }

 private:
  const Sequences* text_ = nullptr;
  std::size_t length_ = 0;
  std::size_t tokens_ = 0;
  std::size_t hidden_ = 0;
  std::size_t shared_ = 0;  ///< The floats of one sequence's shared keys and values.
  std::vector<float> values_;
};

}  // namespace drywood
