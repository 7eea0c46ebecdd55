#include "tokenizer/rewrite.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/compiler.hpp"
#include "base/utf8.hpp"
#include "tokenizer/charsmap.hpp"
#include "tokenizer/unicode.hpp"

namespace drywood {
namespace {

/// No character before the first combining mark joins the one before it.
constexpr char32_t first_combining_mark = 0x300;

/// No character before this one has a decomposition of any kind.
constexpr char32_t first_decomposable = 0xA0;

/// Whether normalization leaves the character alone and does not look across it.
bool is_barrier(const Utf8Char& character) noexcept {
  // Some versions of utf8proc swallow the vowel U+11A7 after a Hangul syllable.
  return !character.valid || character.code == 0x11A7 || is_after_unicode_9(character.code);
}

int combining_class(std::int32_t code) noexcept {
  return utf8proc_get_property(code)->combining_class;
}

/// Walks over the stretches of a text that one of Unicode's normalization forms changes. Bytes that
/// are not UTF-8 stay as they are.
class FormChanges {
 public:
  FormChanges(TextStep::Kind form, std::string_view text) noexcept
      : text_(text),
        composes_(form == TextStep::Kind::nfc || form == TextStep::Kind::nfkc),
        compatible_(form == TextStep::Kind::nfkc || form == TextStep::Kind::nfkd) {}

  /// Moves to the next stretch. False if there is none.
  bool next() {
    while (end_ < text_.size()) {
      const std::size_t unstable = skip_stable(end_);
      if (unstable == text_.size()) return false;
      // The character before it may take a mark.
      if (unstable > end_) end_ = unstable - read_last_utf8(text_.substr(0, unstable)).size;
      begin_ = end_;
      const Utf8Char first = read_utf8(text_.substr(begin_));
      end_ += first.size;
      const bool stays = is_stable(first.code) || first.code < first_decomposable;
      if (!stays && is_barrier(first)) continue;
      while (end_ < text_.size()) {
        const Utf8Char following = read_utf8(text_.substr(end_));
        if (following.code < first_combining_mark || is_stable(following.code) ||
            is_barrier(following)) {
          break;
        }
        end_ += following.size;
      }
      if (stays && end_ == begin_ + first.size) continue;
      const std::string_view stretch = text_.substr(begin_, end_ - begin_);
      normalize(stretch);
      if (normalized_ != stretch) return true;
    }
    return false;
  }

  std::size_t begin() const noexcept { return begin_; }
  std::size_t end() const noexcept { return end_; }
  std::string_view normalized() const noexcept { return normalized_; }

 private:
  bool is_stable(char32_t code) const noexcept {
    return composes_ && !compatible_ && is_stable_in_nfc(code);
  }

  DRYWOOD_FLATTEN std::size_t skip_stable(std::size_t at) const noexcept {
    while ((at = skip_ascii(text_, at)) < text_.size()) {
      do {
        const Utf8Char next = read_utf8(text_.substr(at));
        if (!next.valid || !is_stable(next.code)) return at;
        at += next.size;
      } while (at < text_.size() && (text_[at] & 0x80) != 0);
    }
    return at;
  }

  void normalize(std::string_view stretch) {
    const auto options = static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE |
                                                        (compatible_ ? UTF8PROC_COMPAT : 0));
    codes_.clear();
    while (!stretch.empty()) {
      const Utf8Char character = read_utf8(stretch);
      stretch.remove_prefix(character.size);
      std::array<std::int32_t, 18> parts{};  // Unicode's longest decomposition.
      const auto count = utf8proc_decompose_char(static_cast<std::int32_t>(character.code),
                                                 parts.data(), parts.size(), options, nullptr);
      codes_.insert(codes_.end(), parts.begin(),
                    parts.begin() + std::clamp<utf8proc_ssize_t>(count, 0, parts.size()));
    }
    // utf8proc's own ordering of marks takes quadratic time on a long run of them.
    const auto is_starter = [](std::int32_t code) { return combining_class(code) == 0; };
    const auto by_class = [](auto a, auto b) { return combining_class(a) < combining_class(b); };
    for (auto run = codes_.begin(); run != codes_.end();) {
      run = std::find_if_not(run, codes_.end(), is_starter);
      const auto run_end = std::find_if(run, codes_.end(), is_starter);
      if (!std::is_sorted(run, run_end, by_class)) std::stable_sort(run, run_end, by_class);
      run = run_end;
    }
    const auto count = composes_
                           ? utf8proc_normalize_utf32(codes_.data(), std::ssize(codes_), options)
                           : std::ssize(codes_);
    normalized_.clear();
    std::for_each_n(codes_.begin(), count, [&](std::int32_t code) {
      append_utf8(normalized_, static_cast<char32_t>(code));
    });
  }

  std::string_view text_;
  bool composes_;
  bool compatible_;
  std::size_t begin_ = 0;
  std::size_t end_ = 0;
  std::vector<std::int32_t> codes_;
  std::string normalized_;
};

void normalize_form(TextStep::Kind form, std::string_view text, TextEditor& editor) {
  for (FormChanges changes(form, text); changes.next();) {
    editor.replace(changes.begin(), changes.end(), changes.normalized());
  }
}

/// For a step that takes each character alone: appends what it makes of this one, or returns false
/// if it stays.
bool rewrite_character(TextStep::Kind kind, char32_t code, std::string& out) {
  using Kind = TextStep::Kind;
  if (kind == Kind::remove_marks) return is_mark(code);
  if (kind == Kind::remove_nonspacing_marks) return is_nonspacing_mark(code);
  if (kind == Kind::lowercase) {
    const char32_t lower = to_lower(code);
    if (lower == code) return false;
    append_utf8(out, lower);
    if (code == 0x130) append_utf8(out, 0x307);
    return true;
  }
  if (kind == Kind::pad_chinese) {
    if (!is_ideograph(code)) return false;
    append_utf8(out += ' ', code);
  } else {
    const bool layout = code == '\t' || code == '\n' || code == '\r';
    if (!layout && (code == replacement_character || is_other(code))) return true;
    if (!is_white_space(code)) return false;
  }
  out += ' ';
  return true;
}

void rewrite_characters(TextStep::Kind kind, std::string_view text, TextEditor& editor) {
  std::string replacement;
  for (std::size_t at = 0; at < text.size();) {
    const char byte = text[at];
    const bool capital = byte >= 'A' && byte <= 'Z';
    if (byte >= ' ' && byte <= '~' && !(capital && kind == TextStep::Kind::lowercase)) {
      ++at;
      continue;
    }
    const Utf8Char character = read_utf8(text.substr(at));
    replacement.clear();
    if (rewrite_character(kind, character.code, replacement)) {
      editor.replace(at, at + character.size, replacement);
    }
    at += character.size;
  }
}

/// Replaces a byte that is too frequent for a search to pay, such as the space, by 1 to 8 bytes.
void replace_byte(char wanted, std::string_view content, MarkedText text, MarkedBuffer& out) {
  const auto count =
      static_cast<std::size_t>(std::count(text.bytes.begin(), text.bytes.end(), wanted));
  const std::size_t size = text.bytes.size() + count * (content.size() - 1);
  std::array<char, 8> padded{};
  content.copy(padded.data(), content.size());
  // Eight bytes are written for each, and the next overwrites those that were too many.
  const auto expand = [&](std::string_view from, std::string& to, bool repeats) {
    to.resize(size + padded.size());
    const std::uint64_t replacement = load_eight(padded.data());
    const char* bytes = text.bytes.data();
    char* end = to.data();
    for (std::size_t i = 0, extra = content.size() - 1; i < from.size(); ++i) {
      const std::uint64_t found = 0 - static_cast<std::uint64_t>(bytes[i] == wanted);
      const std::uint64_t own = every_byte(static_cast<unsigned char>(from[i]));
      const std::uint64_t written = repeats ? own : own ^ ((own ^ replacement) & found);
      std::memcpy(end, &written, sizeof written);
      end += 1 + (extra & found);
    }
    to.resize(size);
  };
  expand(text.bytes, out.bytes, false);
  if (!text.marks.empty()) expand(text.marks, out.marks, true);
}

}  // namespace

void TextEditor::replace(std::size_t begin, std::size_t end, std::string_view content) {
  copy_until(begin);
  out_.bytes += content;
  if (!text_.marks.empty()) {
    char highest = 0;
    for (const char mark : text_.slice(begin, end).marks) highest = std::max(highest, mark);
    out_.marks.append(content.size(), highest);
  }
  done_ = end;
}

void TextEditor::copy_until(std::size_t end) {
  out_.bytes += text_.bytes.substr(done_, end - done_);
  if (!text_.marks.empty()) out_.marks += text_.marks.substr(done_, end - done_);
}

void rewrite_text(const TextStep& step, MarkedText text, bool at_start, MarkedBuffer& out) {
  using Kind = TextStep::Kind;
  TextEditor editor(text, out);
  const std::size_t size = text.bytes.size();
  if (size == 0) return;
  if (step.kind == Kind::spell_bytes) return append_byte_spelling(out.bytes, text.bytes);
  if (step.kind == Kind::replace && step.pattern.size() == 1 && !step.content.empty() &&
      step.content.size() <= 8) {
    return replace_byte(step.pattern[0], step.content, text, out);
  }

  if (step.kind == Kind::nfc || (step.kind >= Kind::nfd && step.kind <= Kind::nfkd)) {
    normalize_form(step.kind, text.bytes, editor);
  } else if (step.kind >= Kind::lowercase && step.kind <= Kind::pad_chinese) {
    rewrite_characters(step.kind, text.bytes, editor);
  } else if (step.kind == Kind::strip_left) {
    editor.replace(0, skip_spaces_ahead(text.bytes, 0), "");
  } else if (step.kind == Kind::strip_right) {
    editor.replace(skip_spaces_back(text.bytes, size, 0), size, "");
  } else if (step.kind == Kind::charsmap) {
    Charsmap(step.content).rewrite(text.bytes, editor);
  } else if (step.kind == Kind::replace) {
    for (std::size_t at = text.bytes.find(step.pattern); at != std::string_view::npos;
         at = text.bytes.find(step.pattern, at + step.pattern.size())) {
      editor.replace(at, at + step.pattern.size(), step.content);
    }
  } else if (step.kind == Kind::prepend || ((step.kind == Kind::ensure_prefix || at_start) &&
                                            !text.bytes.starts_with(step.content))) {
    editor.replace(0, 0, step.content);
  }
  editor.copy_until(size);
}

}  // namespace drywood
