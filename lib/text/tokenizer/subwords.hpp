// WordPiece and Unigram, which both cut a word into tokens of the vocabulary.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "tokenizer/added_tokens.hpp"
#include "tokenizer/bpe.hpp"
#include "tokenizer/table_layout.hpp"

namespace drywood {

/// Appends tokens to a list. For one thread.
class SubwordEncoder {
 public:
  /// It refers to its arguments. The tokens that `guard` forbids are passed over.
  SubwordEncoder(const tables::View& view, const BpeAlphabet& alphabet, std::string_view name,
                 TokenGuard& guard, std::vector<Token>& out) noexcept;

  /// WordPiece takes the longest token again and again. A word that it cannot finish is unknown.
  void encode_greedily(std::string_view word);
  /// Unigram takes the tokens whose scores have the highest sum, by Viterbi's algorithm.
  void encode_by_scores(std::string_view word);

 private:
  /// The end of the best path to a position in the word.
  struct Node {
    double score = 0;
    Token id = no_token;
    std::uint32_t size = 0;  ///< Of the last token. 0 while there is no path.
  };

  Token find(std::string_view spelling) const;
  /// Calls `on_token(id, size)` for each token that `text` starts with and that is longer than
  /// `from`, the shortest first.
  template <class OnToken>
  void for_each_prefix(std::string_view text, std::size_t from, const OnToken& on_token) const;
  bool add_word_pieces(std::string_view word);
  double score(std::size_t index) const noexcept;
  void add_unknown(std::string_view text);
  void add_unknown_run_backwards(std::string_view text);

  const tables::View& view_;
  const BpeAlphabet& alphabet_;
  std::string_view name_;
  TokenGuard& guard_;
  std::vector<Token>& out_;
  Token unknown_;  ///< Or `no_token`.
  std::string spelled_;
  std::vector<Node> nodes_;
};

}  // namespace drywood
