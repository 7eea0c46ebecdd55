#include "tokenizer/subwords.hpp"

#include <algorithm>
#include <bit>

namespace drywood {

SubwordEncoder::SubwordEncoder(const tables::View& view, const BpeAlphabet& alphabet,
                               std::string_view name, TokenGuard& guard,
                               std::vector<Token>& out) noexcept
    : view_(view),
      alphabet_(alphabet),
      name_(name),
      guard_(guard),
      out_(out),
      unknown_(static_cast<UnknownRule>(view.setting(tables::unknown_rule)) == UnknownRule::refuse
                   ? no_token
                   : view.token(view.setting(tables::unknown_id))) {}

Token SubwordEncoder::find(std::string_view spelling) const {
  const Token id = view_.find_in_model(spelling);
  return id == no_token || guard_.forbids(id) ? no_token : id;
}

template <class OnToken>
void SubwordEncoder::for_each_prefix(std::string_view text, std::size_t from,
                                     const OnToken& on_token) const {
  const tables::Column& stems = view_[tables::stem_bits];
  for (std::size_t end = from; end < std::min(text.size(), max_subword_bytes);) {
    end += read_utf8(text.substr(end)).size;
    const std::string_view stem = text.substr(0, end);
    if (!stems.bit(tables::stem_bit(stem, stems.size()))) return;
    if (const Token id = find(stem); id != no_token) on_token(id, end);
  }
}

void SubwordEncoder::add_unknown(std::string_view text) {
  if (unknown_ == no_token) tables::fail_without_unknown(name_, text);
  out_.push_back(unknown_);
}

void SubwordEncoder::encode_greedily(std::string_view word) {
  const std::size_t start = out_.size();
  if (add_word_pieces(word)) return;
  out_.resize(start);
  add_unknown(word);
}

bool SubwordEncoder::add_word_pieces(std::string_view word) {
  if (const std::size_t most = view_.setting(tables::max_word_characters); word.size() > most) {
    const auto starts_character = [](char byte) { return (byte & 0xC0) != 0x80; };
    if (std::cmp_greater(std::ranges::count_if(word, starts_character), most)) return false;
  }
  if (const Token whole = find(word); whole != no_token) {
    out_.push_back(whole);
    return true;
  }
  // The prefix is written over the bytes that are done, so that the rest is never copied again.
  const std::string_view prefix = view_[tables::subword_prefix].text().substr(0, max_subword_bytes);
  spelled_.assign(prefix).append(word);
  std::size_t marked = 0;  // The first token has no prefix.
  for (std::size_t at = prefix.size(); at < spelled_.size(); marked = prefix.size()) {
    const std::size_t begin = at - marked;
    prefix.copy(&spelled_[begin], marked);
    Token longest = no_token;
    for_each_prefix(std::string_view(spelled_).substr(begin), marked,
                    [&](Token id, std::size_t size) {
                      longest = id;
                      at = begin + size;
                    });
    if (longest == no_token) return false;
    out_.push_back(longest);
  }
  return true;
}

double SubwordEncoder::score(std::size_t index) const noexcept {
  const tables::Column& halves = view_[tables::score_halves];
  return std::bit_cast<double>(std::uint64_t{halves[2 * index + 1]} << 32 | halves[2 * index]);
}

void SubwordEncoder::encode_by_scores(std::string_view word) {
  nodes_.assign(word.size() + 1, {});
  for (std::size_t at = 0; at < word.size();) {
    // Of two paths with one score, that with the longer last token stays, as it comes first.
    const auto offer = [&](Token id, std::size_t size, double gain) {
      Node& node = nodes_[at + size];
      const double total = nodes_[at].score + gain;
      if (node.size == 0 || total > node.score)
        node = {total, id, static_cast<std::uint32_t>(size)};
    };
    const std::size_t character = read_utf8(word.substr(at)).size;
    bool known = false;
    for_each_prefix(word.substr(at), 0, [&](Token id, std::size_t size) {
      offer(id, size, score(static_cast<std::size_t>(id)));
      known = known || size == character;
    });
    if (!known) offer(unknown_, character, score(view_.setting(tables::model_size)));
    at += character;
  }

  const std::ptrdiff_t start = std::ssize(out_);
  for (std::size_t end = word.size(); end > 0;) {
    std::size_t begin = end - nodes_[end].size;
    if (nodes_[end].id == unknown_) {
      while (begin > 0 && nodes_[begin].id == unknown_) begin -= nodes_[begin].size;
      add_unknown_run_backwards(word.substr(begin, end - begin));
    } else {
      out_.push_back(nodes_[end].id);
    }
    end = begin;
  }
  std::reverse(out_.begin() + start, out_.end());
}

void SubwordEncoder::add_unknown_run_backwards(std::string_view text) {
  if (const Token id = find(text); id != no_token) return out_.push_back(id);
  if (!alphabet_.has_bytes(text)) return add_unknown(text);
  for (std::size_t i = text.size(); i-- > 0;) out_.push_back(alphabet_.of_byte(text[i]));
}

}  // namespace drywood
