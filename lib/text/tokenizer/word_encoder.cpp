#include "tokenizer/word_encoder.hpp"

#include <algorithm>
#include <bit>

#include "tokenizer/tokenizer_impl.hpp"

namespace drywood {
namespace {

void grow_caches(EncoderCaches& caches, std::size_t text_bytes) {
  constexpr std::size_t least = 256;
  constexpr std::size_t most = 65536;
  if (caches.slots == most) return;
  caches.bytes_seen += text_bytes;
  // Growing forgets everything, so it takes large steps.
  std::size_t slots = least;
  while (slots < most && slots < caches.bytes_seen / 8) slots *= 16;
  if (slots == caches.slots) return;
  caches.words.reset(slots);
  caches.merges.reset(slots);
  caches.slots = slots;
}

/// The size of `text` if there is none. They are close together, so this is faster than `find`.
std::size_t find_mark(std::string_view text, std::size_t at) noexcept {
  for (; at + 10 <= text.size(); at += 8) {
    const auto differs = [&](std::size_t i) {
      return load_eight(&text[at + i]) ^ every_byte(static_cast<unsigned char>(space_mark[i]));
    };
    const std::uint64_t any = differs(0) | differs(1) | differs(2);
    const std::uint64_t zero_bytes = (any - every_byte(1)) & ~any & every_byte(0x80);
    if (zero_bytes != 0) return at + static_cast<std::size_t>(std::countr_zero(zero_bytes)) / 8;
  }
  return std::min(text.find(space_mark, at), text.size());
}

}  // namespace

WordEncoder::WordEncoder(const detail::TokenizerImpl& tokenizer, bool parse_special,
                         MarkerFilter* markers, std::size_t text_bytes, std::vector<Token>& out)
    : model_(tokenizer.view.model()),
      spells_bytes_(tokenizer.pipeline.spells_bytes()),
      ignores_merges_(tokenizer.view.setting(tables::ignore_merges) != 0),
      lock_(tokenizer.caches.mutex, std::try_to_lock),
      caches_(lock_ ? tokenizer.caches : own_caches_),
      // WordPiece and Unigram list their special tokens like any other.
      guard_(tokenizer.view, tokenizer.added_ids, model_ != TokenizerModel::bpe && !parse_special,
             markers),
      bpe_(tokenizer.view, tokenizer.alphabet, tokenizer.name, caches_.merges, guard_, out),
      subwords_(tokenizer.view, tokenizer.alphabet, tokenizer.name, guard_, out),
      out_(out) {
  grow_caches(caches_, text_bytes);
}

void WordEncoder::encode(std::string_view text, WordEnds ends) {
  if (ends.size() == 1 && model_ == TokenizerModel::bpe && !spells_bytes_ && !ignores_merges_) {
    return encode_in_parts(text.substr(0, ends[0]));
  }
  encode_each(text, ends);
}

/// SentencePiece vocabularies take a whole text as one word, which no cache would know.
void WordEncoder::encode_in_parts(std::string_view word) {
  WordBatch ends;
  while (!word.empty()) {
    std::size_t count = 0;
    std::size_t at = 0;
    while (count < ends.size() && at < word.size()) {
      at = find_mark(word, at + 1);
      if (at == word.size() || bpe_.may_cut_before_mark(word.substr(0, at))) ends[count++] = at;
    }
    encode_each(word, {ends.data(), count});
    word.remove_prefix(at);
  }
}

void WordEncoder::encode_each(std::string_view text, WordEnds ends) {
  const bool guarded = guard_.is_active();
  for (std::size_t at = 0; (at = caches_.words.append(text, ends, at, guarded, out_)) < ends.size();
       ++at) {
    const std::size_t begin = at == 0 ? 0 : ends[at - 1];
    const std::string_view word = text.substr(begin, ends[at] - begin);
    const std::size_t start = out_.size();
    run_model(word);
    const bool met_added = guard_.take_met_added();
    if (!met_added || !guarded)
      caches_.words.insert(word, std::span(out_).subspan(start), met_added);
  }
}

void WordEncoder::run_model(std::string_view word) {
  const auto spelling = [&]() -> std::string_view {
    if (!spells_bytes_) return word;
    spelled_.clear();
    append_byte_spelling(spelled_, word);
    return spelled_;
  };
  if (model_ == TokenizerModel::word_piece) return subwords_.encode_greedily(spelling());
  if (model_ == TokenizerModel::unigram) return subwords_.encode_by_scores(spelling());
  if (ignores_merges_ && bpe_.encode_whole(spelling())) return;
  if (!spells_bytes_ || !bpe_.encode_bytes(word)) bpe_.encode(spelling());
}

}  // namespace drywood
