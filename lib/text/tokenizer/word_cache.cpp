#include "tokenizer/word_cache.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/checked.hpp"
#include "base/compiler.hpp"
#include "base/file.hpp"
#include "base/hash.hpp"
#include "tokenizer/unicode.hpp"

namespace drywood {
namespace {

constexpr std::size_t key_bytes = 16;
constexpr std::size_t max_word_tokens = 1024;
constexpr std::size_t max_spilled_tokens = std::size_t{1} << 20;

/// Sixteen bytes from `key_bytes - n` on are a mask for the first `n` bytes of a key.
constexpr std::array<char, 2 * key_bytes> key_masks = [] {
  std::array<char, 2 * key_bytes> masks{};
  std::fill_n(masks.begin(), key_bytes, '\xFF');
  return masks;
}();

}  // namespace

DRYWOOD_ALWAYS_INLINE inline WordCache::Key WordCache::Key::of(std::string_view word,
                                                               std::size_t readable) noexcept {
  const std::uint64_t size = word.size();
  if (DRYWOOD_UNLIKELY(size >= key_bytes))
    return {size <= max_word_bytes ? hash64(text_bytes(word)) : 0, size};
  const auto from = [&](const char* bytes) DRYWOOD_INLINE_LAMBDA {
    const char* mask = &key_masks[key_bytes - size];
    return Key{load_eight(bytes) & load_eight(mask),
               (load_eight(bytes + 8) & load_eight(mask + 8)) | size << 56};
  };
  if (DRYWOOD_LIKELY(readable >= key_bytes)) return from(word.data());
  std::array<char, key_bytes> padded{};
  word.copy(padded.data(), word.size());
  return from(padded.data());
}

void WordCache::reset(std::size_t words) {
  buckets_ = std::vector<Bucket>(words / 2);
  shift_ = 64 - std::countr_zero(words / 2);
  spill_.clear();
}

std::span<const Token> WordCache::tokens_of(const Entry& entry, std::string_view word,
                                            bool guarded) const noexcept {
  if (guarded && (entry.count & Entry::met_added) != 0) return {};
  const std::size_t count = entry.count % Entry::spilled;
  if ((entry.count & Entry::spilled) == 0) return {entry.tokens.data(), count};
  const Token* tokens = spill_.data() + entry.tokens[0];
  // Words can be made to share a hash, and one caller must not choose another's tokens.
  const bool same =
      word.size() < key_bytes || std::memcmp(tokens + count, word.data(), word.size()) == 0;
  return {tokens, same ? count : 0};
}

std::size_t WordCache::append(std::string_view text, WordEnds ends, std::size_t first, bool guarded,
                              std::vector<Token>& out) const {
  // A missing word ends the loop below, so that loop could not overlap many loads from memory.
  for (std::size_t i = 0, begin = 0; first == 0 && i + 1 < ends.size(); begin = ends[i++]) {
    const std::string_view word(text.data() + begin, ends[i] - begin);
    if (word.size() < key_bytes) prefetch(&buckets_[bucket_of(Key::of(word, text.size() - begin))]);
  }
  // An entry's tokens are all copied, and those past its count are then overwritten.
  std::array<Token, max_word_tokens + 3 * max_batch_words> found;
  Token* found_end = found.data();
  std::size_t at = first;
  for (std::size_t begin = first == 0 ? 0 : ends[first - 1]; at < ends.size(); begin = ends[at++]) {
    const std::string_view word(text.data() + begin, ends[at] - begin);
    const Key key = Key::of(word, text.size() - begin);
    const Bucket& bucket = buckets_[bucket_of(key)];
    const Entry& entry = bucket.entries[bucket.entries[0].key.differs(key) != 0 ? 1 : 0];
    if (entry.key.differs(key) != 0) break;
    if (DRYWOOD_LIKELY(entry.count < Entry::spilled)) {
      std::memcpy(found_end, entry.tokens.data(), sizeof entry.tokens);
      found_end += entry.count;
      continue;
    }
    const std::span<const Token> tokens = tokens_of(entry, word, guarded);
    if (tokens.empty()) break;
    if (static_cast<std::size_t>(found_end - found.data()) + tokens.size() > max_word_tokens) {
      out.insert(out.end(), found.data(), std::exchange(found_end, found.data()));
    }
    found_end = std::copy_n(tokens.data(), tokens.size(), found_end);
  }
  out.insert(out.end(), found.data(), found_end);
  return at;
}

void WordCache::insert(std::string_view word, std::span<const Token> tokens, bool met_added) {
  if (word.size() > max_word_bytes || tokens.size() > max_word_tokens) return;
  Entry entry{
      .key = Key::of(word, word.size()),
      .count = static_cast<std::uint32_t>(tokens.size()) | (met_added ? Entry::met_added : 0)};
  const std::size_t kept_bytes = word.size() < key_bytes ? 0 : word.size();
  if (kept_bytes == 0 && tokens.size() <= entry.tokens.size()) {
    std::copy(tokens.begin(), tokens.end(), entry.tokens.begin());
  } else {
    const std::size_t size = tokens.size() + ceil_div(kept_bytes, sizeof(Token));
    if (spill_.size() + size > max_spilled_tokens) {
      for (Bucket& bucket : buckets_) {
        for (Entry& old : bucket.entries) {
          if ((old.count & Entry::spilled) != 0) old = {};
        }
      }
      spill_.clear();
    }
    const std::size_t start = spill_.size();
    spill_.reserve(std::min(max_spilled_tokens, std::bit_ceil(start + size)));
    spill_.resize(start + size);
    std::memcpy(std::copy(tokens.begin(), tokens.end(), &spill_[start]), word.data(), kept_bytes);
    entry.tokens[0] = static_cast<Token>(start);
    entry.count |= Entry::spilled;
  }
  Bucket& bucket = buckets_[bucket_of(entry.key)];
  bucket.entries = {entry, bucket.entries[0]};
}

}  // namespace drywood
