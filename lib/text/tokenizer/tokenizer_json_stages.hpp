// The stages of tokenizer.json that surround its vocabulary.
#pragma once

#include "format/json.hpp"
#include "tokenizer/tokenizer_description.hpp"

namespace drywood {

/// Reads the normalizer, pre-tokenizer, post-processor and decoder. `spellings` must be complete.
void read_tokenizer_stages(const JsonField& root, TokenizerDescription& description);

/// Throws `unsupported` for the string in `field`.
[[noreturn]] void refuse_tokenizer_value(const JsonField& field, std::string_view supported);

}  // namespace drywood
