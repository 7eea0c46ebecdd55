// The split patterns that nearly all byte-level vocabularies use, matched without a regular
// expression engine.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

namespace drywood {

constexpr std::string_view digit_pattern = R"(\p{N})";
constexpr std::string_view llama3_pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3})"
    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view qwen2_pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N})"
    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view qwen35_pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N})"
    R"(| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view tekken_pattern =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*)"
    R"(|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view gpt4o_pattern =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+)"
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*)"
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

/// Where consecutive words end, in bytes from the start of the first.
using WordEnds = std::span<const std::size_t>;
constexpr std::size_t max_batch_words = 256;
using WordBatch = std::array<std::size_t, max_batch_words>;

/// What sets one of the patterns apart. Each matches at every position, so its matches are the
/// words of a text.
struct WordScanner {
  enum class Style : std::uint8_t {
    gpt2,    ///< Letters, digits or symbols, after an optional space.
    llama3,  ///< Letters may follow a symbol, and line breaks end a run of spaces.
    cased,   ///< The same, and a capital after a small letter starts a word.
  };

  Style style = Style::gpt2;
  /// The most digits in a word, or 0 for any number. With `gpt2`, 1 stands for `digit_pattern`
  /// having split the text first.
  std::uint8_t digits = 0;
  bool marks_are_letters = false;
  bool contractions = true;

  /// Nothing for any other pattern.
  static std::optional<WordScanner> of(std::string_view pattern) noexcept;

  /// Finds the first words of `text`, which must be valid UTF-8.
  WordEnds scan(std::string_view text, WordBatch& ends) const noexcept;
};

}  // namespace drywood
