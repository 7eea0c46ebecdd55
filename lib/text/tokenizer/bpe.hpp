// Byte-pair encoding of one word at a time.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

#include "tokenizer/added_tokens.hpp"
#include "tokenizer/table_layout.hpp"
#include "tokenizer/unicode.hpp"

namespace drywood {

/// The tokens that merging starts from, looked up once for each tokenizer.
struct BpeAlphabet {
  explicit BpeAlphabet(const tables::View& view);

  Token of_byte(char byte) const noexcept { return bytes[static_cast<unsigned char>(byte)]; }
  bool has_bytes(std::string_view text) const noexcept {
    return std::ranges::none_of(text, [&](char byte) { return of_byte(byte) == no_token; });
  }

  std::array<Token, byte_alphabet_end> characters{};  ///< Of the first code points, or `no_token`.
  std::array<Token, 256> bytes{};                     ///< "<0x41>" and the like, or `no_token`.
};

/// Appends tokens to a list. For one thread.
class BpeEncoder {
 public:
  /// `name` is for messages. `markers` may be null.
  BpeEncoder(const tables::View& view, const BpeAlphabet& alphabet, std::string_view name,
             MarkerFilter* markers, std::vector<Token>& out) noexcept
      : view_(view), alphabet_(alphabet), name_(name), markers_(markers), out_(out) {}

  void encode(std::string_view word);

 private:
  /// A node of a linked list, with the merge that would join it to the next one.
  struct Symbol {
    Token id;
    std::uint32_t previous;
    std::uint32_t next;
    std::uint32_t rank;
    Token merged;
  };

  bool is_forbidden(Token id) const { return markers_ != nullptr && markers_->forbids_merge(id); }
  bool add_bytes(std::string_view character);
  void add(Token id);
  void offer_merge(std::uint32_t position);
  void merge_and_emit();

  const tables::View& view_;
  const BpeAlphabet& alphabet_;
  std::string_view name_;
  MarkerFilter* markers_;
  std::vector<Token>& out_;
  std::vector<Symbol> symbols_;
  char last_byte_ = 0;               ///< Of the last symbol's spelling.
  std::vector<std::uint64_t> heap_;  ///< Rank in the high half, position in the low half.
};

}  // namespace drywood
