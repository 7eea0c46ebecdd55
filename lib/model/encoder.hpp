// Runs the forward pass on whole texts, and pools each into one vector.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "model/forward_pass.hpp"

namespace drywood {

/// All that a model reads for one vector. Its tokens must be in the vocabulary and fit the context.
struct EncoderInput {
  std::span<const Token> tokens;
  std::span<const std::uint8_t> types{};  ///< One for each token. Without any, all are 0.
  std::size_t unpooled = 0;               ///< How many of the first tokens are not pooled.
};

/// Texts are packed into the rows of one pass, with no padding. Each is whole there, so keys and
/// values are not needed after their layer, and all layers use the same pages.
class Encoder {
 public:
  /// The model and the backend must outlive the encoder.
  Encoder(const ModelImpl& model, Backend& backend, KvType kv_type, std::size_t max_rows);

  std::size_t max_rows() const noexcept { return max_rows_; }

  /// Returns a vector for each input. They are valid until the next call. `pause` is called
  /// between layers.
  std::span<const float> encode(std::span<const EncoderInput> inputs,
                                const std::function<void()>& pause = {});

  /// Runs the layers on every row, and pools nothing. Calibration watches this through its backend.
  void run_all_rows(std::span<const EncoderInput> inputs) { run_layers(inputs, true, {}); }

 private:
  void run_layers(std::span<const EncoderInput> inputs, bool keeps_all_rows,
                  const std::function<void()>& pause);
  void embed(std::span<const EncoderInput> inputs, bool keeps_all_rows);
  void make_pages(std::span<const EncoderInput> inputs);
  void pool(std::span<const EncoderInput> inputs);
  void run_stages(std::size_t count);

  const ModelImpl& model_;
  const PoolingSpec& spec_;
  Backend& backend_;
  KvType kv_type_;
  std::size_t max_rows_;
  ElementwiseOps elementwise_;
  ForwardPass pass_;
  std::vector<Token> tokens_;
  std::vector<std::size_t> following_;  ///< For each row, how many more its text has.
  Buffer pages_;
  std::vector<std::byte*> page_table_;
  std::vector<float> vectors_;
  std::vector<float> staged_;
};

/// Throws for a model that an `Encoder` cannot run.
const PoolingSpec& require_pooling(const ModelImpl& model);

/// Scales a vector to the length 1, unless it is zero.
void normalize_length(std::span<float> vector) noexcept;

}  // namespace drywood
