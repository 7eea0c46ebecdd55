// Inference: runs the forward pass on a batch of tokens whose keys and values lie in KV pages.
#pragma once

#include <vector>

#include "kv/page_pool.hpp"
#include "model/adapting_backend.hpp"
#include "model/forward_pass.hpp"
#include "model/kv_layout.hpp"

namespace drywood {

class Decoder {
 public:
  /// Both must outlive the decoder.
  Decoder(const ModelImpl& model, Backend& backend, std::size_t max_rows);

  std::size_t rows() const noexcept { return tokens_.size(); }
  std::size_t max_rows() const noexcept { return max_rows_; }
  std::size_t own_bytes() const noexcept {
    return pass_.activations().size() + backend_.scratch_bytes();
  }
  std::size_t scratch_bytes() const noexcept { return own_bytes() + pass_.backend_bytes(); }

  /// Forgets the rows that were added.
  void clear() noexcept;
  void add(Token token, kv::PageTables tables, std::size_t position, bool needs_logits,
           const AdapterImpl* adapter = nullptr);
  /// For a model with recurrent layers, this follows the rows of each sequence.
  void add_states(const kv::StatePass& pass) { pass_.add_states(pass); }
  /// Runs a pass that has no rows of its own.
  void replay(const KvLayout& layout, const kv::StatePass& pass);

  /// Writes the rows' keys and values and the logits that they need, then clears the rows.
  /// Returns the end of the logits.
  float* run(const KvLayout& layout, float* logits);

 private:
  const ModelImpl& model_;
  std::size_t max_rows_;
  std::vector<Token> tokens_;
  std::vector<kv::PageTables> tables_;
  ElementwiseOps elementwise_;
  AdaptingBackend backend_;
  ForwardPass pass_;
};

}  // namespace drywood
