// The tokenizer and the stop tokens of a GGUF file.
#pragma once

#include <cstddef>
#include <vector>

#include "drywood/tokenizer.hpp"
#include "format/gguf.hpp"

namespace drywood {

/// The tables that `open_tokenizer` takes.
std::vector<std::byte> compile_gguf_tokenizer(const Gguf& file);

/// The stop tokens, ascending. GGUF has no list of them, so some are recognized by their spelling.
std::vector<Token> read_gguf_stop_tokens(const Gguf& file);

}  // namespace drywood
