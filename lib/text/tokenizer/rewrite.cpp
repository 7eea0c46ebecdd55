#include "tokenizer/rewrite.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/utf8.hpp"
#include "tokenizer/unicode.hpp"

namespace drywood {
namespace {

/// No character before the first combining mark changes alone or joins the one before it.
constexpr char32_t first_combining_mark = 0x300;

/// What Unicode 10 to 15 added to NFC, as first and last code points. The `tokenizers` library
/// normalizes by Unicode 9, so models were trained with these left alone.
constexpr std::array<std::pair<char32_t, char32_t>, 34> newer_marks = {
    {{0x7FD, 0x7FD},     {0x898, 0x89F},     {0x8CA, 0x8D3},     {0x9FE, 0x9FE},
     {0xC3C, 0xC3C},     {0xD3B, 0xD3C},     {0xEBA, 0xEBA},     {0x1715, 0x1715},
     {0x1ABF, 0x1ACE},   {0x1DF6, 0x1DFA},   {0xA82C, 0xA82C},   {0x10D24, 0x10D27},
     {0x10EAB, 0x10EAC}, {0x10EFD, 0x10EFF}, {0x10F46, 0x10F50}, {0x10F82, 0x10F85},
     {0x11070, 0x11070}, {0x1133B, 0x1133B}, {0x1145E, 0x1145E}, {0x11839, 0x1183A},
     {0x11930, 0x11943}, {0x119E0, 0x119E0}, {0x11A34, 0x11A34}, {0x11A47, 0x11A47},
     {0x11A99, 0x11A99}, {0x11D42, 0x11D45}, {0x11D97, 0x11D97}, {0x11F41, 0x11F42},
     {0x16FF0, 0x16FF1}, {0x1E08F, 0x1E08F}, {0x1E130, 0x1E136}, {0x1E2AE, 0x1E2AE},
     {0x1E2EC, 0x1E2EF}, {0x1E4EC, 0x1E4EF}}};

/// Whether NFC leaves the character alone and does not look across it.
bool is_nfc_barrier(const Utf8Char& character) noexcept {
  // Some versions of utf8proc swallow the vowel U+11A7 after a Hangul syllable.
  if (!character.valid || character.code == 0x11A7) return true;
  if (character.code < newer_marks.front().first) return false;
  const auto range =
      std::partition_point(newer_marks.begin(), newer_marks.end(),
                           [&](const auto& marks) { return marks.second < character.code; });
  return range != newer_marks.end() && range->first <= character.code;
}

int combining_class(std::int32_t code) noexcept {
  return utf8proc_get_property(code)->combining_class;
}

/// Walks over the stretches of a text that Unicode's normalization form C (NFC) changes. Bytes that
/// are not UTF-8 stay as they are.
class NfcChanges {
 public:
  explicit NfcChanges(std::string_view text) noexcept : text_(text) {}

  /// Moves to the next stretch. False if there is none.
  bool next() {
    while (end_ < text_.size()) {
      begin_ = end_;
      const Utf8Char first = read_utf8(text_.substr(begin_));
      end_ += first.size;
      if (is_nfc_barrier(first)) continue;
      while (end_ < text_.size()) {
        const Utf8Char following = read_utf8(text_.substr(end_));
        if (following.code < first_combining_mark || is_nfc_barrier(following)) break;
        end_ += following.size;
      }
      if (first.code < first_combining_mark && end_ == begin_ + first.size) continue;
      const std::string_view stretch = text_.substr(begin_, end_ - begin_);
      compose(stretch);
      if (composed_ != stretch) return true;
    }
    return false;
  }

  std::size_t begin() const noexcept { return begin_; }
  std::size_t end() const noexcept { return end_; }
  std::string_view composed() const noexcept { return composed_; }

 private:
  void compose(std::string_view stretch) {
    constexpr auto options = static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE);
    codes_.clear();
    while (!stretch.empty()) {
      const Utf8Char character = read_utf8(stretch);
      stretch.remove_prefix(character.size);
      std::array<std::int32_t, 4> parts{};  // Unicode's longest canonical decomposition.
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
    const auto count = utf8proc_normalize_utf32(codes_.data(), std::ssize(codes_), options);
    composed_.clear();
    std::for_each_n(codes_.begin(), count, [&](std::int32_t code) {
      append_utf8(composed_, static_cast<char32_t>(code));
    });
  }

  std::string_view text_;
  std::size_t begin_ = 0;
  std::size_t end_ = 0;
  std::vector<std::int32_t> codes_;
  std::string composed_;
};

/// Copies text to a buffer, with replacements that are made from left to right.
class TextEditor {
 public:
  TextEditor(MarkedText text, MarkedBuffer& out) : text_(text), out_(out) {}

  void replace(std::size_t begin, std::size_t end, std::string_view content) {
    copy_until(begin);
    out_.bytes += content;
    if (!text_.marks.empty()) {
      char highest = 0;
      for (const char mark : text_.slice(begin, end).marks) highest = std::max(highest, mark);
      out_.marks.append(content.size(), highest);
    }
    done_ = end;
  }

  void copy_until(std::size_t end) {
    const MarkedText kept = text_.slice(done_, end);
    out_.bytes += kept.bytes;
    out_.marks += kept.marks;
  }

 private:
  MarkedText text_;
  MarkedBuffer& out_;
  std::size_t done_ = 0;
};

}  // namespace

void rewrite_text(const TextStep& step, MarkedText text, bool at_start, MarkedBuffer& out) {
  using Kind = TextStep::Kind;
  out.bytes.clear();
  out.marks.clear();
  if (text.bytes.empty()) return;
  if (step.kind == Kind::spell_bytes) return append_byte_spelling(out.bytes, text.bytes);

  TextEditor editor(text, out);
  if (step.kind == Kind::nfc) {
    for (NfcChanges changes(text.bytes); changes.next();) {
      editor.replace(changes.begin(), changes.end(), changes.composed());
    }
  } else if (step.kind == Kind::replace) {
    for (std::size_t at = text.bytes.find(step.pattern); at != std::string_view::npos;
         at = text.bytes.find(step.pattern, at + step.pattern.size())) {
      editor.replace(at, at + step.pattern.size(), step.content);
    }
  } else if (step.kind == Kind::prepend || ((step.kind == Kind::ensure_prefix || at_start) &&
                                            !text.bytes.starts_with(step.content))) {
    editor.replace(0, 0, step.content);
  }
  editor.copy_until(text.bytes.size());
}

}  // namespace drywood
