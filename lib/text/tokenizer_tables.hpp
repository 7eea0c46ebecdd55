// A tokenizer as one block of bytes that a `.dw` file stores and that is used where it lies.
#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string_view>
#include <vector>

#include "base/file.hpp"
#include "drywood/tokenizer.hpp"

namespace drywood {

/// Builds the tables from a Hugging Face folder. The same files give the same bytes everywhere.
std::vector<std::byte> compile_tokenizer(const std::filesystem::path& folder);

/// `tables` must be 8-byte aligned and may end in padding. Damaged tables throw or tokenize
/// wrongly, but never read out of bounds. `name` is for messages.
Tokenizer open_tokenizer(SharedBytes tables, std::string_view name);

/// Byte offsets; `end` is exclusive.
struct TextRange {
  std::size_t begin, end;
};

/// As `encode` with `parse_special` and without `add_special`, except that a special token that
/// overlaps one of the ascending `plain` ranges stays text.
std::vector<Token> encode_protected(const Tokenizer& tokenizer, std::string_view text,
                                    std::span<const TextRange> plain);

}  // namespace drywood
