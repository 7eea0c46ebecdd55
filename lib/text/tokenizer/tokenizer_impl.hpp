// What a `Tokenizer` holds.
#pragma once

#include <memory>
#include <mutex>
#include <string>

#include "tokenizer/added_tokens.hpp"
#include "tokenizer/bpe.hpp"
#include "tokenizer/pipeline.hpp"
#include "tokenizer/table_layout.hpp"
#include "tokenizer/word_encoder.hpp"

namespace drywood {

namespace grammar {
struct TokenizerIndex;
}

struct detail::TokenizerImpl {
  TokenizerImpl(SharedBytes stored, std::string_view source);
  TokenizerImpl(const TokenizerImpl&) = delete;  // Its members refer to `view`.
  TokenizerImpl& operator=(const TokenizerImpl&) = delete;

  /// Throws if the tokenizer has been moved from.
  static const TokenizerImpl& of(const Tokenizer& tokenizer);

  /// `markers` may be null if `text` has no marks.
  std::vector<Token> encode(MarkedText text, const EncodeOptions& options,
                            MarkerFilter* markers) const;

  SharedBytes storage;
  std::string name;
  tables::View view;
  BpeAlphabet alphabet;
  std::vector<bool> added_ids;
  AddedTokenSet raw_added;
  AddedTokenSet normalized_added;
  TextPipeline pipeline;
  DecoderRules decoder;
  mutable EncoderCaches caches;

  /// Built on the first use of a constraint, by `grammar::TokenizerIndex::of`.
  mutable std::shared_ptr<grammar::TokenizerIndex> constraint_index;
  mutable std::mutex constraint_mutex;
};

}  // namespace drywood
