// Finds the tokens that are cut out of a text before it is split into words.
#pragma once

#include <bitset>
#include <cstddef>
#include <functional>
#include <optional>
#include <string_view>
#include <unordered_map>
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
  MarkerFilter(const tables::View& view, const std::function<bool(std::string_view)>& is_marker);

  bool is_marker(Token id);

  /// Whether the model must not produce this token. It could otherwise rebuild a special token or a
  /// marker from text that was left as text, or that spells one only after it is normalized.
  bool forbids_merge(Token id) {
    return view_.is_special(id) || (added_[static_cast<std::size_t>(id)] && is_marker(id));
  }

 private:
  const tables::View& view_;
  const std::function<bool(std::string_view)>& is_marker_;
  std::vector<bool> added_;  ///< By id.
  std::unordered_map<Token, bool> answers_;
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
  /// The entry of the longest token that `text` starts with.
  std::optional<std::size_t> longest_at(std::string_view text) const noexcept;

  const tables::View& view_;
  std::size_t begin_;  ///< The set's entries in the tables, sorted by pattern.
  std::size_t end_;
  std::bitset<256> first_bytes_;
};

}  // namespace drywood
