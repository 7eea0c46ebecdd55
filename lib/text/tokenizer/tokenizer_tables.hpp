// A tokenizer as one block of bytes that a `.dw` file stores and that is used where it lies.
#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.hpp"
#include "drywood/tokenizer.hpp"
#include "tokenizer/rewrite.hpp"

namespace drywood {

struct CompiledTokenizer {
  std::vector<std::byte> tables;
  std::vector<std::string> ignored_settings;  ///< See `ModelInfo`.
};

/// Builds the tables from a Hugging Face folder. The same files give the same bytes everywhere.
CompiledTokenizer compile_tokenizer(const std::filesystem::path& folder);

/// `tables` must be 8-byte aligned and may end in padding. Damaged tables throw or tokenize
/// wrongly, but never read out of bounds. `name` is for messages.
Tokenizer open_tokenizer(SharedBytes tables, std::string_view name);

/// Byte offsets; `end` is exclusive.
struct TextRange {
  std::size_t begin, end;
};

/// As `encode` with `parse_special` and without `add_special`, except that a special token stays
/// text if any of its bytes is marked. Another added token stays text if any of its bytes is
/// `MarkedText::untrusted` and `is_marker` accepts its spelling, which is asked once for each
/// token.
std::vector<Token> encode_protected(const Tokenizer& tokenizer, MarkedText text,
                                    const std::function<bool(std::string_view)>& is_marker);

}  // namespace drywood
