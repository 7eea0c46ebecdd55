// The tokens of a GGUF file.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "format/gguf.hpp"
#include "tokenizer/tokenizer_description.hpp"

namespace drywood {

/// Whether llama.cpp takes a token of this spelling for the end of a reply.
bool ends_a_turn(std::string_view spelling);

/// It refers to its file, which must outlive it.
class GgufVocabulary {
 public:
  enum class Kind : std::uint8_t { normal = 1, unknown, control, user_defined, unused, byte };

  explicit GgufVocabulary(const Gguf& file);

  std::size_t size() const noexcept { return spellings_.size(); }
  /// Empty for the rows that only pad the embedding.
  std::string_view spelling(std::size_t id) const { return spellings_[id]; }
  Kind kind(std::size_t id) const { return kinds_[id]; }

  /// The token that the file names for a role such as "eos".
  std::optional<Token> named(std::string_view role) const;

  /// From the file's list of pairs.
  std::vector<BpeMerge> listed_merges() const;
  /// Every way to join two tokens into a third, ranked by the third's score.
  std::vector<BpeMerge> scored_merges() const;

 private:
  void read_kinds();
  void correct_kinds();
  std::vector<double> one_for_each_token(std::string_view key) const;

  const Gguf& file_;
  std::vector<std::string_view> spellings_;
  std::vector<Kind> kinds_;
};

}  // namespace drywood
