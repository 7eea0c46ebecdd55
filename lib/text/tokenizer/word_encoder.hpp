// From words to tokens: out of a cache, or else by the tokenizer's model.
#pragma once

#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "tokenizer/bpe.hpp"
#include "tokenizer/subwords.hpp"
#include "tokenizer/word_cache.hpp"

namespace drywood {

namespace detail {
struct TokenizerImpl;
}

/// What a tokenizer remembers between calls. It changes no result. It grows with the text that has
/// been encoded, to at most 7 MiB.
struct EncoderCaches {
  std::mutex mutex;  ///< Nobody waits for it: a call that finds it taken uses caches of its own.
  std::size_t bytes_seen = 0;
  std::size_t slots = 0;
  WordCache words;
  MergeCache merges;
};

/// Appends tokens to a list. For one call.
class WordEncoder {
 public:
  /// It refers to its arguments. `markers` may be null. `text_bytes` says how much will follow.
  WordEncoder(const detail::TokenizerImpl& tokenizer, bool parse_special, MarkerFilter* markers,
              std::size_t text_bytes, std::vector<Token>& out);

  /// The words lie at the start of `text`.
  void encode(std::string_view text, WordEnds ends);

 private:
  void encode_in_parts(std::string_view word);
  void encode_each(std::string_view text, WordEnds ends);
  void run_model(std::string_view word);

  const TokenizerModel model_;
  const bool spells_bytes_;
  const bool ignores_merges_;
  std::unique_lock<std::mutex> lock_;
  EncoderCaches own_caches_;
  EncoderCaches& caches_;
  TokenGuard guard_;
  BpeEncoder bpe_;
  SubwordEncoder subwords_;
  std::vector<Token>& out_;
  std::string spelled_;
};

}  // namespace drywood
