// The one decoder loop: a pass over the weights for a batch of rows.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "base/memory.hpp"
#include "kv/page_sequence.hpp"
#include "model/kv_layout.hpp"
#include "model/model_impl.hpp"

namespace drywood {

class Decoder {
 public:
  /// Both must outlive the decoder.
  Decoder(const ModelImpl& model, Backend& backend, std::size_t max_rows);

  std::size_t rows() const noexcept { return tokens_.size(); }
  std::size_t max_rows() const noexcept { return max_rows_; }
  std::size_t own_bytes() const noexcept { return buffer_.size(); }
  std::size_t scratch_bytes() const noexcept { return own_bytes() + backend_bytes_; }

  /// Forgets the rows that were added.
  void clear() noexcept;
  void add(Token token, kv::PageTables tables, std::size_t position, bool needs_logits);

  /// Writes the rows' keys and values and the logits that they need, then clears the rows.
  /// Returns the end of the logits.
  float* run(const KvLayout& layout, float* logits);

 private:
  void embed();
  void run_layer(std::size_t index, const KvLayout& layout);
  void add_branch(const Norm& norm);
  void add_scratch() noexcept;
  void keep_logit_rows() noexcept;

  const ModelImpl& model_;
  Backend& backend_;
  std::size_t max_rows_;
  std::size_t backend_bytes_;
  std::vector<Token> tokens_;
  std::vector<Token> positions_;
  std::vector<kv::PageTables> tables_;
  std::vector<KvRow> places_;  ///< With the pages of the layer that is running.
  std::vector<std::size_t> logit_rows_;
  Buffer buffer_;
  float* state_ = nullptr;         ///< The residual stream.
  float* branch_ = nullptr;        ///< An output that is normed before it joins the state.
  std::array<float*, 2> turns_{};  ///< For each of `Description::ropes`.
  float* queries_ = nullptr;
  float* attended_ = nullptr;
  float* scratch_ = nullptr;
};

}  // namespace drywood
