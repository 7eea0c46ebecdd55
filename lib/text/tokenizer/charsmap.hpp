// SentencePiece's precompiled normalization rules.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "tokenizer/rewrite.hpp"

namespace drywood {

/// A u32 size in bytes, a double-array trie of that size, then replacements that each end in a zero
/// byte. Any bytes are safe to use. It refers to them.
class Charsmap {
 public:
  explicit Charsmap(std::string_view bytes) noexcept;

  bool has_rules() const noexcept { return !units_.empty() && !replacements_.empty(); }

  /// Applies the rules as the `tokenizers` library does, which differs from SentencePiece.
  void rewrite(std::string_view text, TextEditor& editor) const;

 private:
  std::uint32_t unit(std::size_t index) const noexcept;
  /// The replacement of the shortest start of `text` that has one.
  std::optional<std::string_view> find(std::string_view text) const noexcept;

  std::string_view units_;
  std::string_view replacements_;
};

}  // namespace drywood
