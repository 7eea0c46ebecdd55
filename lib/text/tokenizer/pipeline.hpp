// From text to the words that the model cuts into tokens: the normalizer and the pre-tokenizer.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "tokenizer/rewrite.hpp"
#include "tokenizer/split_pattern.hpp"
#include "tokenizer/word_scanner.hpp"

namespace drywood {

/// Immutable, and safe to share between threads.
class TextPipeline {
 public:
  /// Throws for steps that cannot run or that pass a limit. `name` is for messages.
  TextPipeline(std::vector<TextStep> normalizer, std::vector<TextStep> pre_tokenizer,
               std::string_view name);

  /// The result lies in `text` or in `buffer`.
  MarkedText normalize(MarkedText text, MarkedBuffer& buffer) const;

  /// Whether the words have yet to be spelled in the byte-level alphabet. That last step is left to
  /// their receiver, which seldom needs it.
  bool spells_bytes() const noexcept { return spells_bytes_; }

 private:
  friend class WordSplitter;
  std::vector<TextStep> normalizer_;
  std::vector<TextStep> pre_tokenizer_;
  std::vector<std::optional<SplitPattern>> patterns_;  ///< One for each step of `pre_tokenizer_`.
  std::vector<std::optional<SplitPattern>> normalizer_patterns_;
  std::vector<std::optional<WordScanner>> scanners_;  ///< Each stands in for a step's pattern.
  std::size_t normalizer_growth_ = 1;
  bool spells_bytes_ = false;
};

/// Runs a pre-tokenizer depth first, so that no list of words is ever held. For one thread.
class WordSplitter {
 public:
  /// Takes a text and the words at its start, of which none is empty.
  using OnWords = std::function<void(std::string_view, WordEnds)>;

  WordSplitter(const TextPipeline& pipeline, OnWords on_words);

  /// `at_start` says that `text` is the start of the whole input.
  void split(std::string_view text, bool at_start) { run(0, text, at_start); }

 private:
  void run(std::size_t step, std::string_view text, bool at_start);
  void cut(std::size_t step, std::string_view text, bool at_start);
  void cut_by_scanner(std::size_t step, std::string_view text, bool at_start);
  void cut_by_class(std::size_t step, std::string_view text, bool at_start);
  std::optional<TextRange> find(std::size_t step, std::string_view text, std::size_t from);

  const TextPipeline& pipeline_;
  OnWords on_words_;
  std::vector<MarkedBuffer> buffers_;  ///< One for each step.
  std::optional<SplitPattern::Scratch> scratch_;
};

}  // namespace drywood
