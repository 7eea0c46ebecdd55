// Lets a forward pass compute a sequence's tokens again without changing the sequence.
#pragma once

#include <cstddef>
#include <vector>

#include "base/memory.hpp"
#include "kv/sequence_memory.hpp"

namespace drywood::kv {

/// Only the constructor allocates, and nothing is taken from the pool.
class ScratchMemory {
 public:
  /// Serves sequences of `pool` with up to `context` tokens, `max_tokens` tokens at a time.
  ScratchMemory(const PagePool& pool, std::size_t context, std::size_t max_tokens);

  /// Returns tables for a forward pass over the positions from `first` to `end`. The pass reads the
  /// earlier positions from `memory`, and writes to the scratch memory only.
  PageTables prepare(const SequenceMemory& memory, std::size_t first, std::size_t end) noexcept;
  /// Where a pass from `first` must end at the latest, so that the recurrent state there can be
  /// compared with one that `memory` holds.
  static std::size_t next_state(const SequenceMemory& memory, std::size_t first) noexcept;
  /// What that pass does with recurrent states. If it `continues` the last one, it starts from the
  /// state that that one left in the scratch memory.
  StatePass prepare_states(const SequenceMemory& memory, std::size_t first, std::size_t end,
                           bool continues) noexcept;
  /// Whether that pass has written the same bytes as `memory` holds.
  bool matches(const SequenceMemory& memory, std::size_t first, std::size_t end) const noexcept;

  std::size_t bytes() const noexcept { return tables_.size() + pages_.size() + state_.size(); }

 private:
  PageTables tables() const noexcept { return {tables_.as<std::byte*>(), table_size_}; }

  const std::size_t groups_;
  const std::size_t page_bytes_;
  const std::size_t table_size_;
  Buffer tables_;
  Buffer pages_;
  Buffer state_;
  std::vector<std::byte*> state_pages_;
  bool log_differs_ = false;
};

}  // namespace drywood::kv
