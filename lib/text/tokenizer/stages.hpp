// The stages around a tokenizer's model, as tokenizer.json and transformers' classes set them up.
#pragma once

#include <string_view>
#include <vector>

#include "format/json.hpp"
#include "tokenizer/tokenizer_description.hpp"

namespace drywood {

constexpr std::size_t bert_max_word_characters = 100;

[[noreturn]] void refuse_tokenizer_value(const JsonField& field, std::string_view supported);

/// Reads the normalizer, the pre-tokenizer, the post-processor and the decoder of tokenizer.json,
/// once the description has its tokens.
void read_stages(const JsonField& root, TokenizerDescription& description);

void add_bert_normalizer(bool clean_text, bool pad_chinese, bool strip_accents, bool lowercase,
                         std::vector<TextStep>& steps);

/// `scheme` is "always", "first" or "never".
void add_metaspace(const std::string& mark, std::string_view scheme, bool split,
                   std::vector<TextStep>& steps);

/// Puts `open` before a text and `close` after it. Between two texts BERT has one `close` and
/// changes the type, and RoBERTa has two and keeps it.
void set_bert_frames(Token open, Token close, bool roberta, TokenizerDescription& description);

}  // namespace drywood
