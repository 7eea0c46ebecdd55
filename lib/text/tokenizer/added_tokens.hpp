// Finds the tokens that are cut out of a text before it is split into words.
#pragma once

#include <array>
#include <bitset>
#include <cstddef>
#include <functional>
#include <optional>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "tokenizer/rewrite.hpp"
#include "tokenizer/table_layout.hpp"

namespace drywood {

/// A marker is an added token that is not special, but that the chat template writes to give a
/// prompt its structure, such as "<tool_response>". This class recognizes them while one chat is
/// encoded, and asks `is_marker` at most once for each token.
class MarkerFilter {
 public:
  /// It refers to both arguments.
  MarkerFilter(const tables::View& view, const std::function<bool(std::string_view)>& is_marker)
      : view_(view), is_marker_(is_marker) {}

  bool is_marker(Token id);

 private:
  const tables::View& view_;
  const std::function<bool(std::string_view)>& is_marker_;
  std::unordered_map<Token, bool> answers_;
};

/// A bit for each id, set for the added and special tokens.
std::vector<bool> find_added_ids(const tables::View& view);

/// Decides which tokens the model must not produce in one call. It could otherwise rebuild a
/// special token or a marker from text that was left as text, or that spells one only after it is
/// normalized.
class TokenGuard {
 public:
  /// It refers to its arguments. With `markers`, which may be null, special tokens are hidden too.
  TokenGuard(const tables::View& view, const std::vector<bool>& added_ids, bool hide_special,
             MarkerFilter* markers) noexcept
      : view_(view),
        added_ids_(added_ids),
        markers_(markers),
        active_(hide_special || markers != nullptr) {}

  /// Whether it may forbid anything.
  bool is_active() const noexcept { return active_; }

  bool forbids(Token id) {
    if (!added_ids_[static_cast<std::size_t>(id)]) return false;
    met_added_ = true;
    return active_ && (view_.is_special(id) || (markers_ != nullptr && markers_->is_marker(id)));
  }

  /// Whether `forbids` was asked about an added token since the last call of this, so that another
  /// guard could have answered otherwise.
  bool take_met_added() noexcept { return std::exchange(met_added_, false); }

 private:
  const tables::View& view_;
  const std::vector<bool>& added_ids_;
  MarkerFilter* markers_;
  bool active_;
  bool met_added_ = false;
};

/// The added tokens that match raw text, or those that match normalized text.
class AddedTokenSet {
 public:
  /// It refers to `view`.
  AddedTokenSet(const tables::View& view, bool normalized);

  /// Reports the tokens in `text` and the non-empty stretches between them, in order.
  void split(MarkedText text, bool parse_special, MarkerFilter* markers,
             const std::function<void(Token)>& on_token,
             const std::function<void(std::size_t begin, std::size_t end)>& on_text) const;

 private:
  std::string_view pattern(std::size_t entry) const noexcept {
    return view_.string(tables::added_ends, entry);
  }
  /// The first position from `at` on where a token could start, or the size of `text`.
  std::size_t next_start(std::string_view text, std::size_t at) const noexcept;
  /// The entry of the longest token that `text` starts with.
  std::optional<std::size_t> longest_at(std::string_view text) const noexcept;

  const tables::View& view_;
  std::size_t begin_;  ///< The set's entries in the tables, sorted by pattern.
  std::size_t end_;
  std::array<bool, 256> first_bytes_{};
  std::bitset<std::size_t{256} * 256> first_pairs_;  ///< By `tables::junction`.
};

}  // namespace drywood
