#include "tokenizer/added_tokens.hpp"

#include <algorithm>

#include "tokenizer/unicode.hpp"

namespace drywood {
namespace {

bool touches_word(std::string_view before, std::string_view after) noexcept {
  return (!before.empty() && is_word_character(read_last_utf8(before).code)) ||
         (!after.empty() && is_word_character(read_utf8(after).code));
}

}  // namespace

std::vector<bool> find_added_ids(const tables::View& view) {
  std::vector<bool> added(view.token_count());
  const tables::Column& ids = view[tables::added_ids];
  for (std::size_t i = 0; i < ids.size(); ++i) {
    added[static_cast<std::size_t>(view.token(ids[i]))] = true;
  }
  // A special token that the normalizer empties is not in that list.
  const tables::Column& special = view[tables::special_bits];
  for (std::size_t id = 0; id < added.size(); id += special[id / 8] == 0 ? 8 : 1) {
    if (special.bit(id)) added[id] = true;
  }
  return added;
}

bool MarkerFilter::is_marker(Token id) {
  const auto [answer, is_new] = answers_.emplace(id, false);
  if (is_new) answer->second = is_marker_(view_.spelling(id));
  return answer->second;
}

AddedTokenSet::AddedTokenSet(const tables::View& view, bool normalized) : view_(view) {
  const std::size_t all = view[tables::added_ends].size();
  const std::size_t raw = std::min<std::size_t>(view.setting(tables::raw_added_count), all);
  begin_ = normalized ? raw : 0;
  end_ = normalized ? all : raw;
  for (std::size_t entry = begin_; entry < end_; ++entry) {
    const std::string_view text = pattern(entry);
    if (text.empty()) continue;
    first_bytes_[static_cast<unsigned char>(text[0])] = true;
    const std::size_t pair = tables::junction(text[0], text.size() > 1 ? text[1] : '\0');
    for (std::size_t i = 0; i < (text.size() > 1 ? 1 : 256); ++i) first_pairs_[pair + i] = true;
  }
}

std::size_t AddedTokenSet::next_start(std::string_view text, std::size_t at) const noexcept {
  const auto starts = [&](std::size_t i) -> unsigned {
    return first_bytes_[static_cast<unsigned char>(text[at + i])];
  };
  for (; at < text.size(); ++at) {
    while (text.size() - at > 4 && (starts(0) | starts(1) | starts(2) | starts(3)) == 0) at += 4;
    if (first_pairs_[tables::junction(text[at], at + 1 < text.size() ? text[at + 1] : '\0')]) break;
  }
  return at;
}

std::optional<std::size_t> AddedTokenSet::longest_at(std::string_view text) const noexcept {
  // The last pattern that does not sort after the text is the answer if it is a prefix. If it is
  // not, the answer can only be a prefix of what the two have in common.
  for (std::size_t end = end_; !text.empty();) {
    std::size_t after = begin_;
    while (after < end) {
      const std::size_t middle = after + (end - after) / 2;
      if (pattern(middle) <= text) {
        after = middle + 1;
      } else {
        end = middle;
      }
    }
    if (after == begin_) break;
    end = after - 1;
    const std::string_view candidate = pattern(end);
    if (!candidate.empty() && text.starts_with(candidate)) return end;
    const auto common = std::mismatch(text.begin(), text.end(), candidate.begin(), candidate.end());
    text.remove_suffix(static_cast<std::size_t>(text.end() - common.first));
  }
  return std::nullopt;
}

void AddedTokenSet::split(MarkedText text, bool parse_special, MarkerFilter* markers,
                          const std::function<void(Token)>& on_token,
                          const std::function<void(std::size_t, std::size_t)>& on_text) const {
  const std::string_view bytes = text.bytes;
  std::size_t done = 0;
  std::size_t spaces_end = 0;  // Remembered, so that no run of spaces is read twice.
  for (std::size_t at = begin_ < end_ ? 0 : bytes.size();
       (at = next_start(bytes, at)) < bytes.size();) {
    const auto entry = longest_at(bytes.substr(at));
    if (!entry) {
      ++at;
      continue;
    }
    std::size_t begin = at;
    at += pattern(*entry).size();
    const Token id = view_.token(view_[tables::added_ids][*entry]);
    const bool special = view_.is_special(id);
    if (special && !parse_special) continue;
    const std::string_view marks = text.slice(begin, at).marks;
    const std::size_t last =
        special ? marks.find_last_not_of('\0') : marks.rfind(MarkedText::untrusted);
    if (last != std::string_view::npos && (special || markers->is_marker(id))) {
      // Resume right after the marked bytes, so that they cannot hide a token that follows.
      at = begin + last + 1;
      continue;
    }
    const std::uint32_t flags = view_[tables::added_flags][*entry];
    if ((flags & tables::single_word) != 0 &&
        touches_word(bytes.substr(0, begin), bytes.substr(at))) {
      continue;
    }
    if ((flags & tables::lstrip) != 0) begin = skip_spaces_back(bytes, begin, done);
    if (done < begin) on_text(done, begin);
    on_token(id);
    done = at;
    if ((flags & tables::rstrip) != 0) {
      done = spaces_end = skip_spaces_ahead(bytes, std::max(at, spaces_end));
    }
  }
  if (done < bytes.size()) on_text(done, bytes.size());
}

}  // namespace drywood
