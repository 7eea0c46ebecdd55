// Results go to stdout. Notes, progress and the cause of a failure go to stderr.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/reporter.hpp"
#include "format/json.hpp"

namespace drywood::cli {

namespace fs = std::filesystem;

/// Ends the command with status 2. Any other `Failure` ends it with status 1.
struct UsageError : Failure {
  explicit UsageError(std::string message)
      : Failure({ErrorCode::invalid_argument, std::move(message)}) {}
};

template <class... Args>
[[noreturn]] void fail_usage(fmt::format_string<const Args&...> pattern, const Args&... arguments) {
  throw UsageError(format_text<Args...>(pattern, arguments...));
}

/// The command shows only the message of a failure, so its own need no code.
template <class... Args>
[[noreturn]] void fail(fmt::format_string<const Args&...> pattern, const Args&... arguments) {
  throw Failure({ErrorCode::invalid_argument, format_text<Args...>(pattern, arguments...)});
}

/// From now on, messages say `name` in place of `path`, which lies in a cache.
void name_in_messages(const fs::path& path, std::string name);

/// Replaces those paths, and names flags in place of the library's options.
std::string in_command_terms(std::string_view message);

/// Spells out the control characters but tabs and line breaks, and the bytes that are not UTF-8, so
/// that a terminal obeys nothing in the text, however it is cut into pieces. JSON stays valid.
std::string printable(std::string_view text);

/// Writes to stdout at once, or fails. A terminal gets the text as `printable` makes it.
void print(std::string_view text);

/// Prints an object as one line of JSON, or for people a line for each member that is not null.
void print_record(const Json& record, bool as_json);

/// Writes one line to stderr, in the command's terms. Control characters, which a file or a server
/// may have supplied, are escaped.
void note(std::string_view line);

/// Whether stderr is a terminal that can move its cursor, unlike one of TERM=dumb.
bool can_redraw();
/// Whether `Style::dim` looks different from other text. NO_COLOR forbids that.
bool can_dim();

enum class Style { plain, dim };

/// Writes `printable` text to stderr, and only if that is a terminal.
void show_on_terminal(std::string_view text, Style style = Style::plain);

/// ". Did you mean NAME?" if one of `names` is close to `typed`, and otherwise nothing.
std::string did_you_mean(std::string_view typed, const std::vector<std::string>& names);

/// A line on stderr at the first update, and under it, on a terminal, a bar that vanishes with the
/// result. Long work also shows the time left; without a terminal, as a line each minute.
ProgressUpdate progress_bar(std::string title);

inline Reporter console_reporter(std::stop_token cancel = {}) {
  return {note, progress_bar, std::move(cancel)};
}

}  // namespace drywood::cli
