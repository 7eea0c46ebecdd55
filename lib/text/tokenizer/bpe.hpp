// Byte-pair encoding of one word at a time.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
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
  std::array<Token, 256> spelled_bytes{};  ///< Of the byte-level alphabet, or `no_token`.
  std::array<Token, 256> bytes{};          ///< "<0x41>" and the like, or `no_token`.
};

/// Recent answers of a tokenizer's tables, which are compact but slow to search. For one thread at
/// a time.
class MergeCache {
 public:
  struct Merge {
    std::uint32_t priority = 0;  ///< Higher for a lower rank, and 0 if the pair has no merge.
    Token result = 0;
  };

  /// Forgets everything. `slots` is a power of two over 1. It must be called before any lookup.
  void reset(std::size_t slots);

  /// Either token may be `no_token`.
  inline Merge merge(const tables::View& view, Token left, Token right) noexcept;
  /// The token for one character, or `no_token`. `code` is its code point.
  Token character(const tables::View& view, char32_t code, std::string_view spelling) noexcept;

 private:
  struct Slot {
    std::uint64_t key = 0;
    Merge found;
  };

  Slot& slot_of(std::uint64_t key) noexcept { return slots_[key * 0x9E3779B97F4A7C15 >> shift_]; }

  std::vector<Slot> slots_;
  int shift_ = 0;
};

/// Appends tokens to a list. For one thread.
class BpeEncoder {
 public:
  /// It refers to its arguments. `name` is for messages.
  BpeEncoder(const tables::View& view, const BpeAlphabet& alphabet, std::string_view name,
             MergeCache& cache, TokenGuard& guard, std::vector<Token>& out) noexcept
      : view_(view), alphabet_(alphabet), name_(name), cache_(cache), guard_(guard), out_(out) {}

  /// With `ignore_merges`, a word that is a token stays whole. Returns whether it did.
  bool encode_whole(std::string_view word);
  void encode(std::string_view word);
  /// As `encode` on the byte-level spelling of `bytes`. For a long word or a byte without a token,
  /// it does nothing and returns false.
  bool encode_bytes(std::string_view bytes);

  /// Whether a word in which `space_mark` follows `before` gives the same tokens if it is cut
  /// there.
  bool may_cut_before_mark(std::string_view before);

 private:
  /// A node of a linked list, with the token that would join it to the next one.
  struct Symbol {
    Token id;
    std::uint32_t previous;
    std::uint32_t next;
    Token merged;
  };

  Token find_character(const Utf8Char& character, std::string_view spelling);
  bool add_bytes(std::string_view character);
  void add(Token id, std::string_view spelling);
  void merge_pending();
  /// `symbols` has the ids, between two that are `no_token`.
  template <class Queue>
  void merge_and_emit(std::span<Symbol> symbols);

  const tables::View& view_;
  const BpeAlphabet& alphabet_;
  std::string_view name_;
  MergeCache& cache_;
  TokenGuard& guard_;
  std::vector<Token>& out_;
  std::vector<Symbol> pending_;
  char last_byte_ = 0;  ///< Of the last pending symbol's spelling.
};

}  // namespace drywood
