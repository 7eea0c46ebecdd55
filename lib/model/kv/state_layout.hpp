// Where the states of recurrent layers, and the logs of their inputs, lie in pages.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "drywood/backend.hpp"

namespace drywood::kv {

/// A sequence's log has room for this many blocks. See `RecurrentMemory`.
constexpr std::size_t log_blocks = 4;

/// What one layer keeps, in pieces that must each be contiguous. All is 0 for attention.
struct StateShape {
  std::size_t slices = 0;
  std::size_t slice_bytes = 0;
  std::size_t history_rows = 0;  ///< The last inputs of its convolution.
  std::size_t history_bytes = 0;
  std::size_t log_bytes = 0;  ///< What is logged for a token.
};

/// States are cut into pages of the KV pool's size. One budget then covers both, and the prefix
/// cache, the checksums and the stores serve states as they serve keys and values.
struct StateLayout {
  struct Layer {
    std::vector<StatePlace> slices;
    std::vector<StatePlace> history;  ///< Oldest first.
    std::vector<StatePlace> log;      ///< For each token of a block, among that block's pages.
    std::size_t log_bytes = 0;
  };

  StateLayout() = default;
  /// No piece may be larger than a page.
  StateLayout(std::span<const StateShape> shapes, std::size_t page_bytes);

  /// The pages of one state, or 0 for a model without recurrent layers.
  std::size_t state_pages() const noexcept { return used_bytes.size(); }
  /// The pages that a sequence holds for its two states and its log.
  std::size_t sequence_pages() const noexcept { return 2 * state_pages() + log_blocks * log_pages; }

  std::vector<Layer> layers;
  std::vector<std::size_t> used_bytes;  ///< For each page of a state, where its padding starts.
  std::size_t log_pages = 0;            ///< For one block.
};

}  // namespace drywood::kv
