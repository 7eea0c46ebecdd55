// What the recurrent layers remember of one sequence.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "kv/page_pool.hpp"

namespace drywood::kv {

/// The most checkpoints that one append can make.
constexpr std::size_t max_checkpoints = 8;
/// The most logged rows that a pass replays.
constexpr std::size_t max_replay = log_blocks * page_tokens;

class RecurrentMemory;

/// What a forward pass does with one sequence's states. It starts from the state at `from`, replays
/// the log up to `first`, and then takes its own rows up to `end`.
struct StatePass {
  const RecurrentMemory* memory = nullptr;  ///< Has the log. Null if nothing is read or written.
  std::size_t from = 0;
  std::size_t first = 0;
  std::size_t end = 0;
  std::byte* const* pages = nullptr;  ///< Null for the state before any token.
  std::array<StateRun::Save, max_checkpoints + 1> saves{};
  std::size_t save_count = 0;
  std::size_t log_from = SIZE_MAX;  ///< Its own rows are logged from this position on.
  /// If set, those rows are compared with the log instead, and this is set if any differs.
  bool* log_differs = nullptr;

  /// Has the state at `position` written to `target`, if the pass gets there.
  void save(std::size_t position, std::byte* const* target) noexcept;
};

/// A state cannot be taken back, so there are two, and a log of the layers' inputs since the older:
///
///   base    The state at the last boundary that is at least `undo_tokens` back. Replaying the log
///           from there gives the state at any later position, with no matrix product. Rolling
///           back, audits and failed passes rely on it.
///   latest  The state before the last draft, which a step updates in place. Draft tokens are only
///           logged, and the next step replays those that were accepted.
///
/// A long append moves the base beyond the old tokens. It builds the new base in the pages of
/// `latest`, and the two change places only when it is committed.
///
/// For a model without recurrent layers it holds nothing, and its operations do nothing. Only the
/// constructor and `write_image` use the heap.
class RecurrentMemory {
 public:
  /// Only `roll_back` may be called on this one.
  RecurrentMemory() = default;
  /// Its owner must release its pages in the end, with `roll_back(0)`.
  explicit RecurrentMemory(PagePool& pool);

  bool in_use() const noexcept { return !pages_.empty(); }
  std::size_t base_position() const noexcept { return base_at_; }

  std::size_t pages_held() const noexcept;
  /// The pages that `reserve` would take from the pool.
  std::size_t pages_needed() const noexcept;

  // Appending: `reserve`, any `plan_checkpoint`, `catch_up`, `begin`, `next_pass` for each pass,
  // and `commit`.

  /// Requires `pages_needed` available pages.
  void reserve() noexcept;
  /// Asks for the state at a boundary that the append reaches. Does nothing without room.
  void plan_checkpoint(std::size_t position) noexcept;
  /// The replay that moves the base up for a sequence of `size` tokens, if that is due. Until
  /// `caught_up` follows, the memory counts as lost.
  std::optional<StatePass> catch_up(std::size_t size) noexcept;
  void caught_up(const StatePass& pass) noexcept { base_at_ = pass.end; }
  /// The tokens from `certain` on are a draft.
  void begin(std::size_t size, std::size_t certain, std::size_t end) noexcept;
  StatePass next_pass(std::size_t first, std::size_t end) noexcept;
  void commit() noexcept;

  /// Where a layer's input at a logged position lies.
  float* log_row(const StateLayout::Layer& layer, std::size_t position) const noexcept;

  /// Returns false if a sequence cannot continue from `size`. With 0 it releases all pages.
  bool roll_back(std::size_t size) noexcept;
  /// Makes this empty memory share the pages of `other`, which holds `size` tokens.
  void share(const RecurrentMemory& other, std::size_t size) noexcept;

  // The prefix cache. A state's pages are indexed as further groups of the block before it.

  /// Whether the cache has the whole state after this block, whose parent key is that of group 0.
  static bool is_cached(const PagePool& pool, const Hash128& parent,
                        std::span<const Token> block) noexcept;
  /// Makes that state the base.
  void restore(const Hash128& parent, std::span<const Token> block, std::size_t position) noexcept;
  /// Caches the state at `position`, if it was planned.
  void cache_planned(const Hash128& parent, std::span<const Token> block,
                     std::size_t position) noexcept;
  /// Caches the base, whose pages must then be copied to grow.
  void cache_base(const Hash128& parent, std::span<const Token> block) noexcept;

  // Snapshots hold the base and the log.

  void write_image(std::vector<std::byte>& out, std::size_t size) const;
  static std::size_t image_bytes(const StateLayout& layout, std::size_t base,
                                 std::size_t size) noexcept;
  /// Fills an empty memory. Requires `pages_needed` available pages.
  void read_image(std::span<const std::byte> bytes, std::size_t base, std::size_t size) noexcept;

  // Checksums cover the base. `latest` changes with every token, and audits check it.

  void seal() noexcept;
  bool intact() const noexcept;

  // Audits. They may start before the base only if nothing has followed a long append.

  /// A pass that reads the base and the log, and writes nothing.
  StatePass audit_pass(std::size_t first, std::size_t end) const noexcept;
  /// Calls `visit(position, pages)` for each state that it holds.
  template <class Visit>
  void for_each_state(const Visit& visit) const {
    if (base_at_ != 0) visit(base_at_, base());
    if (latest_at_) visit(*latest_at_, latest());
    for (std::size_t i = 0; i < max_checkpoints; ++i) {
      if (planned_at_[i] != 0) visit(planned_at_[i], planned(i));
    }
  }

 private:
  using Pages = std::span<std::byte*>;

  const StateLayout& layout() const noexcept { return pool_->states(); }
  Pages state(std::size_t index) const noexcept;
  Pages base() const noexcept { return state(base_index_); }
  Pages latest() const noexcept { return state(1 - base_index_); }
  Pages log_slot(std::size_t slot) const noexcept;
  Pages planned(std::size_t index) const noexcept;
  std::byte* take_for_state(std::size_t index) noexcept;
  void release(Pages pages) noexcept;
  void assign_log(std::size_t size, std::size_t from, std::size_t end) noexcept;
  void enter_in_cache(Pages pages, const Hash128& parent, std::span<const Token> block) noexcept;
  template <class Copy>
  void for_image_parts(std::size_t size, const Copy& copy) const;

  PagePool* pool_ = nullptr;
  /// The two states, the log's slots and the planned checkpoints. Null where no page is held.
  mutable std::vector<std::byte*> pages_;
  std::size_t base_index_ = 0;
  std::size_t base_at_ = 0;
  std::size_t former_base_at_ = 0;  ///< Before the last long append.
  std::optional<std::size_t> latest_at_;
  std::array<std::size_t, log_blocks> logged_{};  ///< The block in each slot.
  std::array<std::size_t, max_checkpoints> planned_at_{};
  bool damaged_ = false;  ///< The base failed its checksum when it was copied or moved.

  // The append that is under way.
  std::size_t stop_ = 0;  ///< Where `latest` ends up.
  std::size_t log_from_ = 0;
  bool is_long_ = false;
};

}  // namespace drywood::kv
