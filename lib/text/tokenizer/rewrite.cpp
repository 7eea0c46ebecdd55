#include "tokenizer/rewrite.hpp"

#include <algorithm>

#include "tokenizer/nfc.hpp"
#include "tokenizer/unicode.hpp"

namespace drywood {
namespace {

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

void rewrite_text(const TextStep& step, MarkedText text, bool opening, MarkedBuffer& out) {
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
  } else if (step.kind == Kind::prepend || ((step.kind == Kind::ensure_prefix || opening) &&
                                            !text.bytes.starts_with(step.content))) {
    editor.replace(0, 0, step.content);
  }
  editor.copy_until(text.bytes.size());
}

}  // namespace drywood
