#include "cli/line_editor.hpp"

#include "base/strings.hpp"
#include "cli/input.hpp"
#include "cli/interrupt.hpp"

namespace drywood::cli {
namespace {

/// Leaves the editing to the terminal's driver, or to Windows' console, which has a history too.
class SystemEditor final : public LineEditor {
 public:
  TypedLine read(const std::string& prompt) override {
    // Ctrl-C makes the system drop the line, and the read goes on.
    const InterruptScope ctrl_c(os::Interrupts::ctrl_c);
    if (ahead_) return *std::exchange(ahead_, std::nullopt);
    const bool typed_ahead = input_.stream().ready();
    show_on_terminal(prompt);
    TypedLine line;
    std::string piece;
    // Nothing marks a paste here, but nobody types two lines at the same moment.
    do {
      input_.read(piece);
      if (line.text.size() <= most_line_bytes) line.text += piece;
    } while (!piece.empty() &&
             (!piece.ends_with('\n') || (!typed_ahead && input_.stream().ready())));
    if (line.text.empty()) return {.end = TypedLine::End::ctrl_d};
    replace_each(line.text, "\r\n", "\n");
    if (line.text.ends_with('\n')) line.text.pop_back();
    if (!interrupted()) return line;
    ahead_ = std::move(line);
    return {.end = TypedLine::End::ctrl_c};
  }

 private:
  Input input_{"-"};
  std::optional<TypedLine> ahead_;  ///< The line after a Ctrl-C, which is reported first.
};

}  // namespace

std::unique_ptr<LineEditor> make_line_editor([[maybe_unused]] const Completer& complete) {
#ifdef DRYWOOD_HAS_LIBEDIT
  if (can_redraw()) return make_libedit_editor(complete);
#endif
  return std::make_unique<SystemEditor>();
}

}  // namespace drywood::cli
