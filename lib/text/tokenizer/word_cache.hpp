// The tokens of the words that a tokenizer has lately seen.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "drywood/tokenizer.hpp"
#include "tokenizer/word_scanner.hpp"

namespace drywood {

/// A word can lie in only two places, so no text makes a lookup slow. For one thread at a time.
class WordCache {
 public:
  static constexpr std::size_t max_word_bytes = 255;

  /// Forgets everything. `words` is a power of two over 2. It must be called before any lookup.
  void reset(std::size_t words);

  /// Appends the tokens of the words in `text` from number `first` on, up to one that is missing.
  /// Returns the number of that word. With `guarded`, those that met an added token are missing.
  std::size_t append(std::string_view text, WordEnds ends, std::size_t first, bool guarded,
                     std::vector<Token>& out) const;

  /// `met_added` says that a `TokenGuard` could have changed these tokens.
  void insert(std::string_view word, std::span<const Token> tokens, bool met_added);

 private:
  /// A word of up to 15 bytes and then its size. For a longer one, its hash and size.
  struct Key {
    std::uint64_t low = 0;
    std::uint64_t high = 0;

    /// `readable` counts the bytes that may be read from the start of `word`.
    static Key of(std::string_view word, std::size_t readable) noexcept;
    std::uint64_t differs(const Key& other) const noexcept {
      return (low ^ other.low) | (high ^ other.high);
    }
  };

  struct Entry {
    static constexpr std::uint32_t spilled = 1U << 30;
    static constexpr std::uint32_t met_added = 1U << 31;

    Key key;
    /// If `spilled`, the first says where in `spill_` the tokens lie, and a long word after them.
    std::array<Token, 3> tokens{};
    std::uint32_t count = 0;  ///< With the two flags.
  };

  struct alignas(64) Bucket {
    std::array<Entry, 2> entries;  ///< The newer comes first.
  };

  std::size_t bucket_of(const Key& key) const noexcept {
    return static_cast<std::size_t>(
        (key.low * 0x9E3779B97F4A7C15 + key.high * 0xD6E8FEB86659FD93) >> shift_);
  }
  /// Empty if the entry does not serve.
  std::span<const Token> tokens_of(const Entry& entry, std::string_view word,
                                   bool guarded) const noexcept;

  std::vector<Bucket> buckets_;
  int shift_ = 0;
  std::vector<Token> spill_;
};

}  // namespace drywood
