#include "tokenizer/bpe.hpp"

#include <algorithm>
#include <functional>

#include "base/error.hpp"

namespace drywood {
namespace {

constexpr std::uint32_t no_rank = UINT32_MAX;
constexpr std::uint32_t no_symbol = UINT32_MAX;
constexpr std::size_t max_word_bytes = std::size_t{1} << 30;

}  // namespace

BpeAlphabet::BpeAlphabet(const tables::View& view) {
  for (char32_t code = 0; code < characters.size(); ++code) {
    std::string spelling;
    append_utf8(spelling, code);
    characters[code] = view.find_in_model(spelling);
  }
  bytes.fill(no_token);
  if (view.setting(tables::byte_fallback) == 0) return;
  for (std::size_t byte = 0; byte < bytes.size(); ++byte) {
    bytes[byte] = view.find_in_model(format_text("<0x{:02X}>", byte));
  }
}

void BpeEncoder::encode(std::string_view word) {
  if (word.size() > max_word_bytes) {
    fail(ErrorCode::limit_exceeded, "expected at most {} bytes of text without a break, found {}",
         max_word_bytes, word.size());
  }
  if (view_.setting(tables::ignore_merges) != 0) {
    const Token id = view_.find_in_model(word);
    if (id != no_token && !is_forbidden(id)) return out_.push_back(id);
  }
  const auto rule = static_cast<UnknownRule>(view_.setting(tables::unknown_rule));
  const Token unknown = view_.token(view_.setting(tables::unknown_id));
  // As in the `tokenizers` library, byte tokens are emitted ahead of a pending unknown token.
  bool unknown_pending = false;
  while (!word.empty()) {
    const Utf8Char next = read_utf8(word);
    const std::string_view character = word.substr(0, next.size);
    word.remove_prefix(next.size);
    const Token id = next.code < alphabet_.characters.size() ? alphabet_.characters[next.code]
                                                             : view_.find_in_model(character);
    if (id != no_token) {
      if (std::exchange(unknown_pending, false)) add(unknown);
      add(id);
    } else if (!add_bytes(character) && rule != UnknownRule::drop) {
      if (rule == UnknownRule::refuse) tables::fail_without_unknown(name_, character);
      if (std::exchange(unknown_pending, true) && rule == UnknownRule::each) add(unknown);
    }
  }
  if (unknown_pending) add(unknown);
  merge_and_emit();
}

bool BpeEncoder::add_bytes(std::string_view character) {
  if (!alphabet_.has_bytes(character)) return false;
  for (const char byte : character) add(alphabet_.of_byte(byte));
  return true;
}

void BpeEncoder::add(Token id) {
  // If no merge spans two adjacent bytes, the text on each side can be merged separately with the
  // same result. This keeps the heap small for tokenizers that take a whole text as one word.
  if (const std::string_view spelling = view_.spelling(id); !spelling.empty()) {
    if (!view_[tables::junction_bits].bit(tables::junction(last_byte_, spelling.front()))) {
      merge_and_emit();
    }
    last_byte_ = spelling.back();
  }
  const auto position = static_cast<std::uint32_t>(symbols_.size());
  symbols_.push_back({id, position == 0 ? no_symbol : position - 1, no_symbol, no_rank, 0});
  if (position > 0) {
    symbols_[position - 1].next = position;
    offer_merge(position - 1);
  }
}

void BpeEncoder::offer_merge(std::uint32_t position) {
  Symbol& symbol = symbols_[position];
  symbol.rank = no_rank;
  if (symbol.next == no_symbol) return;
  const auto left = static_cast<std::size_t>(symbol.id);
  const auto right = static_cast<std::uint32_t>(symbols_[symbol.next].id);
  const tables::Column& rights = view_[tables::merge_rights];
  std::size_t at = view_[tables::merge_ends].begin_of(left);
  const std::size_t end = view_[tables::merge_ends][left];
  if (at >= end) return;
  for (std::size_t count = end - at; count > 1; count -= count / 2) {
    at += rights[at + count / 2] <= right ? count / 2 : 0;
  }
  if (rights[at] != right) return;
  symbol.merged = view_.token(view_[tables::merge_results][at]);
  if (is_forbidden(symbol.merged)) return;
  symbol.rank = view_[tables::merge_ranks][at];
  if (symbol.rank == no_rank) return;  // Only in damaged tables.
  heap_.push_back(std::uint64_t{symbol.rank} << 32 | position);
  std::push_heap(heap_.begin(), heap_.end(), std::greater{});
}

void BpeEncoder::merge_and_emit() {
  if (symbols_.empty()) return;
  while (!heap_.empty()) {
    std::pop_heap(heap_.begin(), heap_.end(), std::greater{});
    const std::uint64_t best = heap_.back();
    heap_.pop_back();
    const auto position = static_cast<std::uint32_t>(best);
    Symbol& symbol = symbols_[position];
    if (symbol.rank != best >> 32) continue;  // The pair has changed since it was offered.
    Symbol& absorbed = symbols_[symbol.next];
    absorbed.rank = no_rank;
    symbol.id = symbol.merged;
    symbol.next = absorbed.next;
    if (symbol.next != no_symbol) symbols_[symbol.next].previous = position;
    offer_merge(position);
    if (symbol.previous != no_symbol) offer_merge(symbol.previous);
  }
  for (std::uint32_t at = 0; at != no_symbol; at = symbols_[at].next) {
    out_.push_back(symbols_[at].id);
  }
  symbols_.clear();
}

}  // namespace drywood
