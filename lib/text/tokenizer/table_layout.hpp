// The stored form of a tokenizer, as docs/formats.md describes it. Released files depend on it, so
// only append to these lists, and raise the version for any change that an older reader would
// misread.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <utility>

#include "base/file.hpp"
#include "base/hash.hpp"
#include "tokenizer/tokenizer_description.hpp"

namespace drywood::tables {

constexpr std::string_view magic = "DWTK";
/// A tokenizer is stored in the lowest version that can describe it.
constexpr std::uint32_t newest_version = 2;
constexpr std::size_t header_bytes = 12;     ///< Magic, version, number of columns.
constexpr std::size_t directory_bytes = 12;  ///< For each column: offset, count, width.
constexpr std::size_t column_slack = 3;  ///< After each column, so that any read can be 4 bytes.
constexpr std::size_t max_probes = 512;

/// A list of strings takes two columns: where each ends, then their bytes.
enum ColumnId : std::uint8_t {
  settings,
  spelling_ends,
  spelling_bytes,
  spelling_slots,
  special_bits,
  merge_ends,
  merge_rights,
  merge_ranks,
  merge_results,
  junction_bits,
  added_ends,
  added_bytes,
  added_ids,
  added_flags,
  respelled_entries,
  step_codes,
  string_ends,
  string_bytes,
  prefix_ids,
  suffix_ids,
  single_types,  // Version 2 starts here.
  pair_items,
  pair_types,
  stem_bits,
  score_halves,
  subword_prefix,
  decoder_prefix,
  charsmap_bytes,
  column_count,
};

constexpr std::size_t columns_of(std::uint32_t version) noexcept {
  return version == 1 ? single_types : column_count;
}

enum Setting : std::uint8_t {
  model_size,
  ignore_merges,
  byte_fallback,
  unknown_rule,
  unknown_id,
  raw_added_count,
  normalizer_count,
  decoder_joins_with_spaces,
  decoder_drops_in_first,
  decoder_byte_level,
  decoder_byte_fallback,
  decoder_strip_count,
  model_kind,  // Version 2 starts here.
  max_word_characters,
  decoder_has_prefix,
  decoder_cleans_up,
  setting_count,
};

/// The strings of the decoder. The pattern and content of each step follow them.
enum StringId : std::uint8_t { decoder_pattern, decoder_content, decoder_strip, first_step_string };

enum AddedFlag : std::uint8_t { single_word = 1, lstrip = 2, rstrip = 4 };

/// The numbers in `step_codes` for each step: kind, matches, invert.
constexpr std::size_t codes_per_step = 3;

inline std::size_t first_slot(std::string_view spelling, std::size_t slots) noexcept {
  return static_cast<std::size_t>((hash64(text_bytes(spelling)) >> 32) * slots >> 32);
}

/// The bit of `stem_bits` for the start of a spelling.
inline std::size_t stem_bit(std::string_view stem, std::size_t bytes) noexcept {
  return first_slot(stem, 8 * bytes);
}

/// The bit of `junction_bits` for two adjacent bytes.
constexpr std::size_t junction(char before, char after) noexcept {
  return std::size_t{static_cast<unsigned char>(before)} << 8 | static_cast<unsigned char>(after);
}

inline std::uint32_t load_u32(const std::byte* at) noexcept {
  return std::to_integer<std::uint32_t>(at[0]) | std::to_integer<std::uint32_t>(at[1]) << 8 |
         std::to_integer<std::uint32_t>(at[2]) << 16 | std::to_integer<std::uint32_t>(at[3]) << 24;
}

/// Unsigned numbers of 1 to 4 bytes each. Reads past the end give 0, which is what makes damaged
/// tables safe without a pass over them.
class Column {
 public:
  Column() = default;
  Column(const std::byte* data, std::uint32_t count, std::uint32_t width) noexcept
      : data_(data), count_(count), width_(width), mask_(0xFFFFFFFFU >> (32 - 8 * width)) {}

  std::size_t size() const noexcept { return count_; }
  std::uint32_t operator[](std::size_t index) const noexcept {
    return index < count_ ? load_u32(data_ + index * width_) & mask_ : 0;
  }
  /// For a column of ends: where item `index` begins. The index before 0 wraps and so reads as 0.
  std::uint32_t begin_of(std::size_t index) const noexcept { return (*this)[index - 1]; }
  bool bit(std::size_t index) const noexcept { return ((*this)[index / 8] >> index % 8 & 1) != 0; }
  std::string_view text() const noexcept { return as_text({data_, count_}); }

 private:
  const std::byte* data_ = nullptr;
  std::uint32_t count_ = 0;
  std::uint32_t width_ = 1;
  std::uint32_t mask_ = 0;
};

/// The columns of a block of bytes, which must outlive this.
class View {
 public:
  /// Throws if the header or the directory is wrong. `name` is for messages.
  View(std::span<const std::byte> bytes, std::string_view name);

  const Column& operator[](ColumnId id) const noexcept { return columns_[id]; }
  std::uint32_t setting(Setting which) const noexcept { return columns_[settings][which]; }

  /// Item `index` of the list whose first column is `ends`. Empty if there is none.
  std::string_view string(ColumnId ends, std::size_t index) const noexcept {
    const std::size_t begin = columns_[ends].begin_of(index);
    const std::size_t end = columns_[ends][index];
    const std::string_view bytes = columns_[ends + 1].text();
    if (end > bytes.size() || begin > end || end - begin > max_token_bytes) return {};
    return {bytes.data() + begin, end - begin};
  }

  std::size_t token_count() const noexcept { return columns_[spelling_ends].size(); }
  /// A stored id. A damaged one becomes 0, so that callers can trust its range.
  Token token(std::uint32_t id) const noexcept {
    return id < token_count() ? static_cast<Token>(id) : 0;
  }
  std::string_view spelling(Token id) const noexcept {
    return string(spelling_ends, static_cast<std::size_t>(id));
  }
  /// What the decoder starts from. An added token that matches in its normalized form gives that
  /// form back, with any space that it took.
  std::string_view decoded_spelling(Token id) const noexcept;
  bool is_special(Token id) const noexcept {
    return columns_[special_bits].bit(static_cast<std::size_t>(id));
  }
  /// `no_token` if there is none.
  Token find(std::string_view wanted) const noexcept;
  /// Leaves out the tokens that are only added tokens, which the model must never produce.
  Token find_in_model(std::string_view wanted) const noexcept {
    const Token id = find(wanted);
    return std::cmp_less(id, setting(model_size)) ? id : no_token;
  }
  TokenizerModel model() const noexcept { return static_cast<TokenizerModel>(setting(model_kind)); }

 private:
  std::array<Column, column_count> columns_;
};

[[noreturn]] void fail_damaged(std::string_view name, std::string_view what);
[[noreturn]] void fail_without_unknown(std::string_view name, std::string_view text);

}  // namespace drywood::tables
