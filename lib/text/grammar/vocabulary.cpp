#include "grammar/vocabulary.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "grammar/char_reader.hpp"
#include "tokenizer/unicode.hpp"

namespace drywood::grammar {
namespace {

/// Lengths up to this have a mask each.
constexpr std::uint32_t masked_lengths = 24;
/// A slice of fewer than one token in this many is quicker to walk than to merge into a mask.
constexpr std::size_t least_slice_share = 1024;

enum class SliceForm : std::uint8_t { lower_case, letters, digits, ascii, unicode };

/// A form, and the character that comes before it, or zero.
using SliceKey = std::pair<SliceForm, char>;

bool is_plain_text(std::string_view bytes) {
  return is_well_formed(bytes) && std::none_of(bytes.begin(), bytes.end(), [](unsigned char c) {
           return c < ' ' || c == '"' || c == '\\';
         });
}

SliceKey slice_key(std::string_view bytes) {
  const auto all = [&](auto test) { return std::all_of(bytes.begin(), bytes.end(), test); };
  if (!all([](unsigned char c) { return c < 0x7F; })) return {SliceForm::unicode, 0};
  if (all(is_digit)) return {SliceForm::digits, 0};
  const char lead = is_letter(bytes[0]) ? '\0' : bytes[0];
  if (lead != 0) bytes.remove_prefix(1);
  if (all([](char c) { return c >= 'a' && c <= 'z'; })) return {SliceForm::lower_case, lead};
  return all(is_letter) ? SliceKey{SliceForm::letters, lead} : SliceKey{SliceForm::ascii, 0};
}

Vocabulary::Slice empty_slice(SliceKey key) {
  const auto [form, lead] = key;
  const char32_t last = form == SliceForm::ascii ? U'~' : last_char;
  const CharSet rest = form == SliceForm::lower_case ? CharSet({{'a', 'z'}})
                       : form == SliceForm::letters  ? CharSet({{'A', 'Z'}, {'a', 'z'}})
                       : form == SliceForm::digits   ? CharSet({{'0', '9'}})
                                                   : CharSet({{' ', '!'}, {'#', '['}, {']', last}});
  const char32_t first = static_cast<std::uint8_t>(lead);
  return {lead == 0 ? rest : CharSet({{first, first}}), rest};
}

}  // namespace

Vocabulary::Vocabulary(const std::vector<std::string>& tokens) : lengths_(tokens.size()) {
  for (const std::string& token : tokens) bounds_.push_back((text_ += token).size());
  Entries entries;
  for (Token token = 0; std::cmp_less(token, size()); ++token) {
    if (!bytes(token).empty()) entries.push_back({bytes(token), token});
  }
  std::sort(entries.begin(), entries.end());
  all_ = TokenTrie(entries);
  index_strings(entries);
  index_slices(entries);
  index_syntax(entries);
  index_lengths();
}

void Vocabulary::insert(TokenSet& set, Token token) const {
  set.bits.resize(mask_words());
  allow(set.bits, token);
  set.longest = std::max(set.longest, lengths_[token]);
}

void Vocabulary::index_strings(const Entries& entries) {
  using Outcome = CharReader::Outcome;
  Entries closing;
  Entries tails;
  Entries other_closing;
  for (const TokenTrie::Entry& entry : entries) {
    CharReader reader;
    Outcome outcome = Outcome::character;
    std::uint32_t& length = lengths_[entry.token];
    std::string_view rest = entry.bytes;
    for (; !rest.empty(); rest.remove_prefix(1)) {
      outcome = reader.read_json(static_cast<std::uint8_t>(rest[0]));
      if (outcome == Outcome::invalid || outcome == Outcome::closing_quote) break;
      if (outcome == Outcome::character) ++length;
    }
    if (outcome == Outcome::unfinished) ++length;
    if (rest.empty()) insert(in_string_.staying, entry.token);
    if (outcome != Outcome::closing_quote) continue;
    // A tail with a whole string in it could repeat the string that it closes.
    if (length == 0 || length > max_head || std::count(rest.begin(), rest.end(), '"') > 2) {
      other_closing.push_back(entry);
    } else {
      closing.push_back(entry);
      tails.push_back({rest, entry.token});
    }
  }
  std::sort(tails.begin(), tails.end());
  in_string_.closing = TokenTrie(closing);
  in_string_.tails = TokenTrie(tails);
  in_string_.other_closing = TokenTrie(other_closing);
}

void Vocabulary::index_slices(const Entries& entries) {
  constexpr SliceKey ascii{SliceForm::ascii, 0};
  constexpr SliceKey unicode{SliceForm::unicode, 0};
  std::map<SliceKey, Entries> groups{{ascii, {}}, {unicode, {}}};
  Entries unsliced;
  for (const TokenTrie::Entry& entry : entries) {
    (is_plain_text(entry.bytes) ? groups[slice_key(entry.bytes)] : unsliced).push_back(entry);
  }
  unsliced_ = TokenTrie(unsliced);

  // The first slice is all plain text, and the second all of it that is ASCII.
  slices_ = {empty_slice(unicode), empty_slice(ascii)};
  for (auto& [key, members] : groups) {
    if (key < ascii && members.size() <= size() / least_slice_share) {
      groups[ascii].insert(groups[ascii].end(), members.begin(), members.end());
      continue;
    }
    if (key == ascii) std::sort(members.begin(), members.end());
    slices_.push_back(empty_slice(key));
    slices_.back().trie = TokenTrie(members);
    for (const TokenTrie::Entry& member : members) {
      insert(slices_.back().tokens, member.token);
      insert(slices_[0].tokens, member.token);
      if (key != unicode) insert(slices_[1].tokens, member.token);
    }
  }
  slices_[0].parts = slices_.size() - 1;
  slices_[1].parts = slices_.size() - 3;
}

void Vocabulary::index_syntax(const Entries& entries) {
  Entries mixed;
  Entries stripped;
  for (const TokenTrie::Entry& entry : entries) {
    const std::size_t mark = entry.bytes.find_first_not_of(json_spaces);
    if (mark == std::string_view::npos) {
      lengths_[entry.token] = static_cast<std::uint32_t>(entry.bytes.size());
      insert(spaces_, entry.token);
    } else if ((json_value_starts | json_marks)
                   .passes(static_cast<std::uint8_t>(entry.bytes[mark]))) {
      stripped.push_back({entry.bytes.substr(mark), entry.token});
    }
    if (std::all_of(entry.bytes.begin(), entry.bytes.end(), is_digit)) {
      insert(digits_, entry.token);
    } else if (is_digit(entry.bytes[0])) {
      mixed.push_back(entry);
    }
  }
  std::sort(stripped.begin(), stripped.end());
  after_spaces_ = TokenTrie(stripped);
  digits_and_more_ = TokenTrie(mixed);
}

void Vocabulary::index_lengths() {
  no_longer_than_.assign(masked_lengths + 1, std::vector<std::uint64_t>(mask_words()));
  for (Token token = 0; std::cmp_less(token, size()); ++token) {
    if (lengths_[token] > masked_lengths) longest_tokens_.push_back(token);
    for (std::uint32_t limit = lengths_[token]; limit <= masked_lengths; ++limit) {
      allow(no_longer_than_[limit], token);
    }
  }
}

void Vocabulary::allow_up_to(Mask mask, const TokenSet& tokens,
                             std::uint32_t length) const noexcept {
  if (length == 0 || tokens.bits.empty()) return;
  const std::size_t words = mask_words();
  const std::uint64_t* bits = tokens.bits.data();
  if (length >= tokens.longest) {
    for (std::size_t i = 0; i < words; ++i) mask[i] |= bits[i];
    return;
  }
  const std::uint64_t* fitting = no_longer_than_[std::min(length, masked_lengths)].data();
  for (std::size_t i = 0; i < words; ++i) mask[i] |= bits[i] & fitting[i];
  if (length <= masked_lengths) return;
  for (const Token token : longest_tokens_) {
    if (lengths_[token] <= length && (bits[token / 64] >> token % 64 & 1) != 0) allow(mask, token);
  }
}

}  // namespace drywood::grammar
