// The line editor on libedit, which keeps the line, draws it, and has Emacs's keys and Ctrl-R. It
// knows nothing of pastes, and inserts the tail of an escape sequence that it does not know, so it
// gets its keys through a `KeyReader`.
#include <histedit.h>

#include <clocale>
#include <cstdio>

#include "base/strings.hpp"
#include "cli/key_reader.hpp"
#include "cli/line_editor.hpp"
#include "os/terminal.hpp"

namespace drywood::cli {
namespace {

// What libedit gets for a key. Ctrl-X and a letter is an action of `LibeditEditor::act`, or one of
// `bindings`. Those that write below the line first go to its end, with Ctrl-E.
// clang-format off
constexpr std::pair<std::string_view, std::wstring_view> translations[]{
    {"\x1b[A", L"\020"},      {"\x1bOA", L"\020"},         // Up
    {"\x1b[B", L"\016"},      {"\x1bOB", L"\016"},         // Down
    {"\x1b[C", L"\006"},      {"\x1bOC", L"\006"},         // Right
    {"\x1b[D", L"\002"},      {"\x1bOD", L"\002"},         // Left
    {"\x1b[H", L"\030a"},     {"\x1bOH", L"\030a"},        // Home
    {"\x1b[1~", L"\030a"},    {"\x1b[7~", L"\030a"},
    {"\x1b[F", L"\030e"},     {"\x1bOF", L"\030e"},        // End
    {"\x1b[4~", L"\030e"},    {"\x1b[8~", L"\030e"},
    {"\x01", L"\030a"},       {"\x05", L"\030e"},          // Ctrl-A and Ctrl-E
    {"\x1b[1;5C", L"\033f"},  {"\x1b[1;3C", L"\033f"},     // Ctrl-Right and Alt-Right
    {"\x1b[1;5D", L"\033b"},  {"\x1b[1;3D", L"\033b"},     // Ctrl-Left and Alt-Left
    {"\x1b[3~", L"\030D"},                                 // Delete
    {"\x1bOM", L"\r"},                                     // The keypad's Enter
    {"\x1b\r", L"\030n"},     {"\x1b\n", L"\030n"},        // Alt-Enter
    {"\x1b[13;2u", L"\030n"}, {"\x1b[27;2;13~", L"\030n"}, // Shift-Enter, where it is reported
    {"\x03", L"\005\030c"},   {"\x1a", L"\005\030z"}};

constexpr const char* own_function = "drywood-act";
constexpr std::pair<const char*, const char*> bindings[]{
    {"^P", own_function},  {"^N", own_function},  {"^I", own_function},  {"^Xn", own_function},
    {"^Xp", own_function}, {"^Xc", own_function}, {"^Xz", own_function}, {"^Xa", own_function},
    {"^Xe", own_function},
    {"^XD", "ed-delete-next-char"}, {"^XP", "ed-prev-line"}, {"^XN", "ed-next-line"},
    {"^W", "ed-delete-prev-word"},  {"^R", "em-inc-search-prev"}};
// clang-format on

std::wstring widened(std::string_view text) {
  std::wstring wide;
  for (Utf8Char next; !text.empty(); text.remove_prefix(next.size)) {
    next = read_utf8(text);
    wide += static_cast<wchar_t>(next.code);
  }
  return wide;
}

std::string narrowed(const wchar_t* first, const wchar_t* last) {
  std::string text;
  for (; first != last; ++first) append_utf8(text, static_cast<char32_t>(*first));
  return text;
}

/// libedit draws through the locale, which in a container or over ssh is often plain C.
void use_utf8_locale() {
  for (const char* name : {"C.UTF-8", "en_US.UTF-8", "UTF-8", ""}) {
    if (std::setlocale(LC_CTYPE, name) != nullptr) return;
  }
}

class LibeditEditor final : public LineEditor {
 public:
  explicit LibeditEditor(Completer complete) : complete_(std::move(complete)) {
    use_utf8_locale();
    if (complaints_) editor_.reset(el_init("drywood", stdin, stderr, complaints_.get()));
    if (!editor_ || !searched_) fail("cannot start the line editor");
    EditLine* const editor = editor_.get();
    // A new terminal, or any in a small container, may be missing from the system's database.
    if (el_set(editor, EL_TERMINAL, nullptr) != 0) el_set(editor, EL_TERMINAL, "xterm");
    el_set(editor, EL_EDITOR, "emacs");
    el_set(editor, EL_CLIENTDATA, this);
    el_wset(
        editor, EL_PROMPT, +[](EditLine* from) { return owner(from).prompt_.data(); });
    el_wset(editor, EL_GETCFN, next_character);
    el_wset(editor, EL_ADDFN, L"drywood-act", L"", call_action);
    for (const auto& [keys, function] : bindings) el_set(editor, EL_BIND, keys, function, nullptr);
    HistEventW event;
    history_w(searched_.get(), &event, H_SETSIZE, 10'000);
    el_wset(editor, EL_HIST, history_w, searched_.get());
    // While a line is edited, Ctrl-C is a key. Between lines it is a signal, and other keys wait
    // unseen, without the limit that the terminal's driver sets on a line.
    el_set(editor, EL_SETTY, "-d", "-isig", "-icrnl", "-inlcr", nullptr);
    el_set(editor, EL_SETTY, "-x", "-icanon", "-echo", "-iexten", "-icrnl", nullptr);
  }

  TypedLine read(const std::string& prompt) override {
    prompt_ = widened(prompt);
    size_ = os::terminal_size(os::Standard::error);
    recalled_ = history_.size();
    pastes_.clear();
    cleared_ = false;
    int count = 0;
    const wchar_t* const line = el_wgets(editor_.get(), &count);
    if (cleared_) return {.end = TypedLine::End::ctrl_c, .text = expanded(shown_line())};
    if (line == nullptr) return {.end = TypedLine::End::ctrl_d};
    TypedLine typed{.text = expanded(narrowed(line, line + count - 1))};
    for (const std::string& paste : pastes_) {
      typed.starts_pasted |=
          typed.text.starts_with(paste) && trimmed(paste).find('\n') != paste.npos;
      typed.ends_pasted |= typed.text.ends_with(paste);
    }
    return typed;
  }

  void remember(const std::string& entry) override {
    if (!history_.empty() && history_.back() == entry) return;
    history_.push_back(entry);
    HistEventW event;
    if (fits(entry)) history_w(searched_.get(), &event, H_ENTER, widened(entry).c_str());
  }

  const char* key_help() const override {
    return "  Alt-Enter           Break the line\n"
           "  Up, Down, Ctrl-R    Recall or search earlier lines\n"
           "  Tab                 Complete a command, a setting or a file\n";
  }

 private:
  static LibeditEditor& owner(EditLine* editor) {
    void* data = nullptr;
    el_get(editor, EL_CLIENTDATA, &data);
    return *static_cast<LibeditEditor*>(data);
  }

  // No exception may pass through libedit.

  static int next_character(EditLine* editor, wchar_t* character) {
    LibeditEditor& self = owner(editor);
    const Result<bool> came = guard([&] { return self.await_keys(); });
    if (!came || !*came) return 0;
    *character = self.keys_.front();
    self.keys_.erase(0, 1);
    return 1;
  }

  static unsigned char call_action(EditLine* editor, wint_t key) {
    const Result<int> result = guard([&] { return owner(editor).act(key); });
    return static_cast<unsigned char>(result ? *result : CC_ERROR);
  }

  bool await_keys() {
    while (keys_.empty()) {
      std::optional<Key> key = reader_.next();
      if (!key) return false;
      const auto* const known = std::ranges::find(
          translations, key->text, &std::pair<std::string_view, std::wstring_view>::first);
      if (key->pasted) {
        if (key->text.empty()) continue;
        pastes_.push_back(std::move(key->text));
        keys_ = L"\030p";
      } else if (known != std::end(translations)) {
        keys_ = known->second;
      } else if (!key->text.starts_with('\x1b') || key->text.size() == 2) {
        keys_ = widened(key->text);
      }
    }
    if (const auto size = os::terminal_size(os::Standard::error); size != size_) {
      size_ = size;
      el_resize(editor_.get());
      draw_anew("\r\x1b[J");
    }
    return true;
  }

  int act(wint_t key) {
    switch (key) {
      case L'\020': return move_up_or_down(true);
      case L'\016': return move_up_or_down(false);
      case L'\t': return complete();
      case L'a': return move_within_line(-1);
      case L'e': return move_within_line(1);
      case L'n': insert("\n"); break;
      case L'p':
        if (!pastes_.empty()) insert(folded(pastes_.back()));
        break;
      case L'z':
        show_on_terminal("^Z\n");
        os::suspend_job();
        draw_anew("");
        break;
      default:
        show_on_terminal(shown_line().empty() ? "^C\nCtrl-D or /exit ends the chat.\n" : "^C\n");
        cleared_ = true;
        return CC_EOF;
    }
    return CC_REFRESH;
  }

  /// To one end of the cursor's line, where libedit would go to that of the whole text.
  int move_within_line(int step) {
    const LineInfoW& line = *el_wline(editor_.get());
    const wchar_t* const limit = step < 0 ? line.buffer : line.lastchar;
    while (line.cursor != limit && line.cursor[step < 0 ? -1 : 0] != L'\n') {
      el_cursor(editor_.get(), step);
    }
    return CC_CURSOR;
  }

  /// Moves within a text of several lines, and past its ends through the history. libedit's own
  /// function for that would lose a long draft.
  int move_up_or_down(bool up) {
    const LineInfoW& line = *el_wline(editor_.get());
    const std::string shown = shown_line();
    const bool browsing = shown == last_recalled_ && line.cursor == line.lastchar;
    const std::string passed =
        up ? narrowed(line.buffer, line.cursor) : narrowed(line.cursor, line.lastchar);
    if (!browsing && passed.find('\n') != passed.npos) {
      keys_.insert(0, up ? L"\030P" : L"\030N");
      return CC_NORM;
    }
    if (recalled_ == (up ? 0 : history_.size())) return CC_ERROR;
    if (recalled_ == history_.size()) draft_ = shown;
    up ? --recalled_ : ++recalled_;
    const auto length = static_cast<int>(line.lastchar - line.buffer);
    el_cursor(editor_.get(), length);
    el_deletestr(editor_.get(), length);
    last_recalled_ = recalled_ == history_.size() ? draft_ : folded(history_[recalled_]);
    insert(last_recalled_);
    return CC_REFRESH;
  }

  int complete() {
    const LineInfoW& line = *el_wline(editor_.get());
    const std::string shown = shown_line();
    std::vector<std::string> found;
    if (line.cursor == line.lastchar) found = complete_(shown);
    if (found.empty()) return insert("\t"), CC_REFRESH;
    std::erase_if(found, [&](const std::string& other) { return !other.starts_with(shown); });
    if (found.empty()) return CC_ERROR;
    std::ranges::sort(found);
    const std::string& first = found.front();
    std::string shared(first.begin(), std::ranges::mismatch(first, found.back()).in1);
    shared.resize(valid_utf8_size(shared));
    if (shared.size() > shown.size()) return insert(shared.substr(shown.size())), CC_REFRESH;
    std::string list = "\n";
    for (const std::string& other : found) list += other.substr(shown.rfind(' ') + 1) + "  ";
    show_on_terminal(list + '\n');
    draw_anew("");
    return CC_NORM;
  }

  /// libedit cannot draw a text that is taller than the screen.
  bool fits(const std::string& text) const {
    const auto breaks = static_cast<std::size_t>(std::ranges::count(text, '\n'));
    return breaks + text.size() / size_.columns < std::max<std::size_t>(size_.rows / 2, 2);
  }

  /// The text itself if it fits, and otherwise a short label that stands for it.
  std::string folded(const std::string& text) {
    if (fits(text)) return text;
    const auto known = std::ranges::find(folds_, text, &Fold::text);
    if (known != folds_.end()) return known->label;
    const auto lines = std::ranges::count(trimmed(text), '\n') + 1;
    const std::string label = format_text("[text {}: {} line{}, {}]", folds_.size() + 1, lines,
                                          lines == 1 ? "" : "s", size_text(text.size()));
    folds_.push_back({label, text});
    return label;
  }

  std::string expanded(std::string_view shown) const {
    std::string text;
    while (!shown.empty()) {
      const auto fold = std::ranges::find_if(
          folds_, [&](const Fold& other) { return shown.starts_with(other.label); });
      text += fold != folds_.end() ? fold->text : shown.substr(0, 1);
      shown.remove_prefix(fold != folds_.end() ? fold->label.size() : 1);
    }
    return text;
  }

  std::string shown_line() const {
    const LineInfoW& line = *el_wline(editor_.get());
    return narrowed(line.buffer, line.lastchar);
  }

  void insert(std::string_view text) { el_winsertstr(editor_.get(), widened(text).c_str()); }

  void draw_anew(std::string_view preparation) {
    os::Stream(os::Standard::error).write(preparation);
    el_set(editor_.get(), EL_REFRESH);
  }

  struct Fold {
    std::string label;
    std::string text;
  };

  os::TerminalGuard guard_{mark_pastes, stop_marking_pastes};
  std::unique_ptr<FILE, int (*)(FILE*)> complaints_{std::fopen("/dev/null", "w"), std::fclose};
  /// The history as Ctrl-R sees it.
  std::unique_ptr<HistoryW, void (*)(HistoryW*)> searched_{history_winit(), history_wend};
  std::unique_ptr<EditLine, void (*)(EditLine*)> editor_{nullptr, el_end};
  Completer complete_;
  KeyReader reader_;
  std::wstring keys_;  ///< Translated, and not yet given to libedit.
  os::TerminalSize size_ = os::terminal_size(os::Standard::error);
  std::vector<std::string> history_;
  std::vector<Fold> folds_;

  // Of the line that is being read.
  std::wstring prompt_;
  std::vector<std::string> pastes_;
  std::size_t recalled_ = 0;  ///< The entry of `history_` that is shown, or its size for the draft.
  std::string last_recalled_;
  std::string draft_;
  bool cleared_ = false;
};

}  // namespace

std::unique_ptr<LineEditor> make_libedit_editor(Completer complete) {
  return std::make_unique<LibeditEditor>(std::move(complete));
}

}  // namespace drywood::cli
