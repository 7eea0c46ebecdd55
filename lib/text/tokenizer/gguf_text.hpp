// What a GGUF file says about text.
#pragma once

#include <cstddef>
#include <vector>

#include "chat/chat_source.hpp"
#include "drywood/tokenizer.hpp"
#include "format/gguf.hpp"

namespace drywood {

/// The tables that `open_tokenizer` takes.
std::vector<std::byte> compile_gguf_tokenizer(const Gguf& file);

ChatSource read_gguf_chat_source(const Gguf& file);

/// Ascending. GGUF has no list of them, so control tokens are also known by their spelling.
std::vector<Token> read_gguf_stop_tokens(const Gguf& file);

}  // namespace drywood
