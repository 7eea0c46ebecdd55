#include "tokenizer/bpe.hpp"

#include <algorithm>
#include <bit>

#include "base/compiler.hpp"
#include "base/error.hpp"

namespace drywood {
namespace {

constexpr std::size_t max_word_bytes = std::size_t{1} << 30;

// A queue holds a priority for each position, and `best` gives the leftmost position with the
// highest, or 0 if all are 0.

/// For a short word, looking at every position takes less time than keeping a heap.
class ScanQueue {
 public:
  static constexpr std::size_t capacity = 128;

  explicit ScanQueue(std::size_t size) noexcept : size_(size - 2) {
    std::fill_n(&keys_[size - 2], 4, 0);
  }

  void set(std::uint32_t position, std::uint32_t priority) noexcept {
    keys_[position] = priority << 8 | (0xFF - position);
  }

  DRYWOOD_ALWAYS_INLINE std::uint32_t best() const noexcept {
    std::uint32_t even = 0;
    std::uint32_t odd = 0;
    for (std::size_t at = 1; at < size_; at += 4) {
      even = std::max(even, std::max(keys_[at], keys_[at + 2]));
      odd = std::max(odd, std::max(keys_[at + 1], keys_[at + 3]));
    }
    const std::uint32_t key = std::max(even, odd);
    return key > 0xFF ? 0xFF - (key & 0xFF) : 0;
  }

 private:
  std::size_t size_;  ///< No position from here on has a pair.
  std::array<std::uint32_t, capacity + 2> keys_;
};

class HeapQueue {
 public:
  explicit HeapQueue(std::size_t size) : priorities_(size) {}

  void set(std::uint32_t position, std::uint32_t priority) {
    priorities_[position] = priority;
    if (priority == 0) return;
    heap_.push_back(std::uint64_t{priority} << 32 | ~position);
    std::push_heap(heap_.begin(), heap_.end());
  }

  std::uint32_t best() noexcept {
    while (!heap_.empty()) {
      std::pop_heap(heap_.begin(), heap_.end());
      const std::uint64_t key = heap_.back();
      heap_.pop_back();
      const std::uint32_t position = ~static_cast<std::uint32_t>(key);
      if (priorities_[position] == key >> 32) return position;  // Or the pair has changed since.
    }
    return 0;
  }

 private:
  std::vector<std::uint32_t> priorities_;
  std::vector<std::uint64_t> heap_;
};

DRYWOOD_NOINLINE DRYWOOD_FLATTEN MergeCache::Merge search_merge(const tables::View& view,
                                                                Token left, Token right) noexcept {
  if (left == no_token || right == no_token) return {};
  const auto wanted = static_cast<std::uint32_t>(right);
  const tables::Column& rights = view[tables::merge_rights];
  std::size_t at = view[tables::merge_ends].begin_of(static_cast<std::size_t>(left));
  const std::size_t end = view[tables::merge_ends][static_cast<std::size_t>(left)];
  if (at >= end) return {};
  for (std::size_t count = end - at; count > 1; count -= count / 2) {
    at += rights[at + count / 2] <= wanted ? count / 2 : 0;
  }
  if (rights[at] != wanted) return {};
  const std::uint32_t rank = view[tables::merge_ranks][at];
  if (rank >= max_merges) return {};  // Only in damaged tables.
  return {static_cast<std::uint32_t>(max_merges - rank),
          view.token(view[tables::merge_results][at])};
}

}  // namespace

BpeAlphabet::BpeAlphabet(const tables::View& view) {
  for (char32_t code = 0; code < characters.size(); ++code) {
    std::string spelling;
    append_utf8(spelling, code);
    characters[code] = view.find_in_model(spelling);
  }
  const bool fallback = view.setting(tables::byte_fallback) != 0;
  for (std::size_t byte = 0; byte < bytes.size(); ++byte) {
    spelled_bytes[byte] = characters[byte_character(static_cast<unsigned char>(byte))];
    bytes[byte] = fallback ? view.find_in_model(format_text("<0x{:02X}>", byte)) : no_token;
  }
}

void MergeCache::reset(std::size_t slots) {
  slots_ = std::vector<Slot>(slots);
  shift_ = 64 - std::countr_zero(slots);
}

DRYWOOD_ALWAYS_INLINE inline MergeCache::Merge MergeCache::merge(const tables::View& view,
                                                                 Token left, Token right) noexcept {
  // All pairs with `no_token` share the key 0. That takes no branch, which would be mispredicted.
  const std::uint64_t pair =
      static_cast<std::uint64_t>(left + 1) << 32 | static_cast<std::uint32_t>(right);
  const std::uint64_t key = pair & ~static_cast<std::uint64_t>(std::int64_t{left | right} >> 63);
  Slot& slot = slot_of(key);
  if (DRYWOOD_UNLIKELY(slot.key != key)) slot = {key, search_merge(view, left, right)};
  return slot.found;
}

Token MergeCache::character(const tables::View& view, char32_t code,
                            std::string_view spelling) noexcept {
  const std::uint64_t key = std::uint64_t{code} + 1;  // Below that of any pair.
  Slot& slot = slot_of(key);
  if (slot.key != key) slot = {key, {.result = view.find_in_model(spelling)}};
  return slot.found.result;
}

template <class Queue>
DRYWOOD_NOINLINE void BpeEncoder::merge_and_emit(std::span<Symbol> symbols) {
  Queue queue(symbols.size());
  const auto offer = [&](std::uint32_t position, Token left, Token right) DRYWOOD_INLINE_LAMBDA {
    const MergeCache::Merge merge = cache_.merge(view_, left, right);
    symbols[position].merged = merge.result;
    queue.set(position, merge.priority);
  };
  const auto last = static_cast<std::uint32_t>(symbols.size() - 1);
  for (std::uint32_t at = 1; at < last; ++at) {
    symbols[at].previous = at - 1;
    symbols[at].next = at + 1;
    offer(at, symbols[at].id, symbols[at + 1].id);
  }
  while (const std::uint32_t position = queue.best()) {
    Symbol& symbol = symbols[position];
    const Token id = symbol.merged;
    if (guard_.forbids(id)) {
      queue.set(position, 0);
      continue;
    }
    queue.set(symbol.next, 0);
    symbol.id = id;
    symbol.next = symbols[symbol.next].next;
    symbols[symbol.next].previous = position;
    offer(position, id, symbols[symbol.next].id);
    offer(symbol.previous, symbols[symbol.previous].id, id);
  }
  for (std::uint32_t at = 1; at != last; at = symbols[at].next) out_.push_back(symbols[at].id);
}

bool BpeEncoder::encode_whole(std::string_view word) {
  const Token id = view_.find_in_model(word);
  if (id == no_token || guard_.forbids(id)) return false;
  out_.push_back(id);
  return true;
}

bool BpeEncoder::encode_bytes(std::string_view bytes) {
  std::array<Symbol, ScanQueue::capacity> symbols;
  if (bytes.size() + 2 > symbols.size()) return false;
  Token all = 0;
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    all |= symbols[i + 1].id = alphabet_.spelled_bytes[static_cast<unsigned char>(bytes[i])];
  }
  if (all == no_token) return false;
  symbols[0].id = symbols[bytes.size() + 1].id = no_token;
  merge_and_emit<ScanQueue>({symbols.data(), bytes.size() + 2});
  return true;
}

Token BpeEncoder::find_character(const Utf8Char& character, std::string_view spelling) {
  if (character.code < alphabet_.characters.size()) return alphabet_.characters[character.code];
  return character.valid ? cache_.character(view_, character.code, spelling)
                         : view_.find_in_model(spelling);
}

DRYWOOD_FLATTEN bool BpeEncoder::may_cut_before_mark(std::string_view before) {
  if (view_[tables::junction_bits].bit(tables::junction(before.back(), space_mark[0])))
    return false;
  // Without a token of its own, a character is spelled otherwise or may join an unknown one.
  const Utf8Char last = read_last_utf8(before);
  return last.valid && find_character(last, before.substr(before.size() - last.size)) != no_token &&
         find_character(read_utf8(space_mark), space_mark) != no_token;
}

void BpeEncoder::encode(std::string_view word) {
  if (word.size() > max_word_bytes) {
    fail(ErrorCode::limit_exceeded, "expected at most {} bytes of text without a break, found {}",
         max_word_bytes, word.size());
  }
  const auto rule = static_cast<UnknownRule>(view_.setting(tables::unknown_rule));
  const auto add_unknown = [&] {
    const Token unknown = view_.token(view_.setting(tables::unknown_id));
    add(unknown, view_.spelling(unknown));
  };
  // As in the `tokenizers` library, byte tokens are emitted ahead of a pending unknown token.
  bool unknown_pending = false;
  while (!word.empty()) {
    const Utf8Char next = read_utf8(word);
    const std::string_view character = word.substr(0, next.size);
    word.remove_prefix(next.size);
    if (const Token id = find_character(next, character); id != no_token) {
      if (std::exchange(unknown_pending, false)) add_unknown();
      add(id, character);
    } else if (!add_bytes(character) && rule != UnknownRule::drop) {
      if (rule == UnknownRule::refuse) tables::fail_without_unknown(name_, character);
      if (std::exchange(unknown_pending, true) && rule == UnknownRule::each) add_unknown();
    }
  }
  if (unknown_pending) add_unknown();
  merge_pending();
}

bool BpeEncoder::add_bytes(std::string_view character) {
  if (!alphabet_.has_bytes(character)) return false;
  for (const char byte : character) add(alphabet_.of_byte(byte), "<0x>");
  return true;
}

/// Only the first and the last byte of `spelling` matter.
DRYWOOD_FLATTEN void BpeEncoder::add(Token id, std::string_view spelling) {
  // If no merge spans two adjacent bytes, the text on each side can be merged separately with the
  // same result. This keeps the queue short for tokenizers that take a whole text as one word.
  const bool apart = !spelling.empty() && !view_[tables::junction_bits].bit(
                                              tables::junction(last_byte_, spelling.front()));
  if (!spelling.empty()) last_byte_ = spelling.back();
  if (apart && pending_.size() == 2) return out_.push_back(std::exchange(pending_[1].id, id));
  if (apart) merge_pending();
  if (pending_.empty()) pending_.emplace_back().id = no_token;
  pending_.emplace_back().id = id;
}

DRYWOOD_NOINLINE void BpeEncoder::merge_pending() {
  if (pending_.size() == 2) {
    out_.push_back(pending_[1].id);
  } else if (!pending_.empty()) {
    pending_.emplace_back().id = no_token;
    pending_.size() <= ScanQueue::capacity ? merge_and_emit<ScanQueue>(pending_)
                                           : merge_and_emit<HeapQueue>(pending_);
  }
  pending_.clear();
}

}  // namespace drywood
