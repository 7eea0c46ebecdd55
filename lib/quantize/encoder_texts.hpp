// The texts that an embedding model or a cross-encoder is fitted to, and checked on.
#pragma once

#include <deque>
#include <vector>

#include "model/encoder.hpp"
#include "tokenizer/framing.hpp"

namespace drywood {

/// Built-in passages, pieces of them as short as queries, and runs of rare tokens, which stand for
/// the scripts and languages that the passages lack. For a cross-encoder they are pairs.
class EncoderTexts {
 public:
  /// Held-out texts are other ones, and are all short, because those lose most to rounding.
  EncoderTexts(const ModelImpl& model, std::size_t tokens, bool held_out);
  EncoderTexts(const EncoderTexts&) = delete;
  EncoderTexts& operator=(const EncoderTexts&) = delete;

  std::span<const EncoderInput> inputs() const noexcept { return inputs_; }
  std::size_t rows() const noexcept { return rows_; }

 private:
  void add(const ModelImpl& model, std::span<const Token> query, std::span<const Token> text);

  std::deque<FramedTokens> texts_;
  std::vector<EncoderInput> inputs_;
  std::size_t rows_ = 0;
};

}  // namespace drywood
