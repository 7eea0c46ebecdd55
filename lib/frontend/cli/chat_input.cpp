#include "cli/chat_input.hpp"

#include <sstream>

#include "base/strings.hpp"
#include "cli/input.hpp"

namespace drywood::cli {
namespace {

constexpr std::size_t most_history_entries = 1000;
constexpr std::size_t most_history_entry_bytes = std::size_t{16} << 10;
constexpr std::string_view triple_quotes = R"(""")";

/// A slash and a word. A path such as /usr/bin, or a comment, is no command.
std::string command_of(std::string_view text) {
  const std::string_view word = text.substr(0, text.find_first_of(" \t\n"));
  const std::string name = ascii_lower(word);
  const bool plain = name.find_first_not_of("abcdefghijklmnopqrstuvwxyz?", 1) == name.npos;
  return word.starts_with('/') && plain ? name : "";
}

/// Where three quotes open a message, or the text of a command.
std::size_t opening_quotes(const TypedLine& line) {
  const std::size_t at = line.text.find_first_not_of(' ', command_of(line.text).size());
  const bool opens = !line.starts_pasted && at != std::string::npos &&
                     line.text.compare(at, triple_quotes.size(), triple_quotes) == 0;
  return opens ? at : std::string::npos;
}

/// What a person would type to make the same entry again.
std::string spelling_of(const ChatEntry& entry) {
  const std::string_view text = entry.text;
  const bool ambiguous = (entry.command.empty() && !command_of(text).empty()) ||
                         trimmed(text).starts_with(triple_quotes) || text.ends_with('\\');
  const std::string_view quotes = ambiguous ? triple_quotes : "";
  return format_text("{}{}{}{}{}", entry.command, entry.command.empty() || text.empty() ? "" : " ",
                     quotes, text, quotes);
}

}  // namespace

void write_private_file(const fs::path& path, std::string_view text) {
  // The new file gets the permissions of one that it replaces.
  if (std::error_code ignored; fs::is_regular_file(path, ignored)) {
    fs::permissions(path, fs::perms::group_all | fs::perms::others_all, fs::perm_options::remove,
                    ignored);
  }
  AtomicFile file(path, text.size(), os::Readers::owner);
  file.write(0, text_bytes(text));
  file.commit();
}

HistoryFile::HistoryFile(fs::path path) : path_(std::move(path)) { entries(); }

std::vector<std::string> HistoryFile::entries() const {
  std::vector<std::string> entries;
  if (path_.empty() || !fs::exists(path_)) return entries;
  std::istringstream lines(read_text_file(path_, most_input_bytes));
  for (std::string line; std::getline(lines, line);) {
    if (trimmed(line).empty()) continue;
    const Result<Json> json = guard([&] { return parse_strict_json(line, ""); });
    if (!json || json->get<std::string>() == nullptr) {
      fail("{} is not the history of a chat. Give --history another file", path_.string());
    }
    entries.push_back(*json->get<std::string>());
  }
  return entries;
}

void HistoryFile::add(const std::string& entry) {
  if (path_.empty() || entry.size() > most_history_entry_bytes) return;
  const Status written = guard([&] {
    // Another chat may have added entries of its own.
    std::vector<std::string> all = entries();
    if (all.empty() || all.back() != entry) all.push_back(entry);
    std::string text;
    for (const std::string& kept :
         std::span(all).last(std::min(all.size(), most_history_entries))) {
      text += Json(kept).dump_strict() + '\n';
    }
    write_private_file(path_, text);
  });
  if (written) return;
  note("The history is no longer kept: " + written.error().message);
  path_.clear();
}

ChatInput::ChatInput(HistoryFile history, const Completer& complete)
    : history_(std::move(history)), editor_(make_line_editor(complete)) {
  for (const std::string& entry : history_.entries()) editor_->remember(entry);
}

TypedLine ChatInput::read_lines(const std::string& prompt) {
  TypedLine all = editor_->read(prompt);
  const std::size_t opening = opening_quotes(all);
  const bool quoted = opening != std::string::npos;
  while (all.end == TypedLine::End::enter) {
    if (quoted) {
      const std::size_t end = all.text.find_last_not_of(' ') + 1;
      const std::size_t size = triple_quotes.size();
      // A line of three quotes that was pasted by itself still closes them.
      const bool typed = !all.ends_pasted || all.text.ends_with("\n" + std::string(triple_quotes));
      if (typed && end >= opening + 2 * size &&
          all.text.compare(end - size, size, triple_quotes) == 0) {
        all.text.erase(end - size).erase(opening, size);
        all.starts_pasted = opening == 0 || all.text.starts_with(' ');
        break;
      }
    } else {
      if (all.ends_pasted || !all.text.ends_with('\\')) break;
      all.text.pop_back();
    }
    const TypedLine line = editor_->read("... ");
    all.text += '\n' + line.text;
    all.ends_pasted = line.ends_pasted;
    // Ctrl-D gives up these lines, and not the whole chat.
    all.end = line.end == TypedLine::End::ctrl_d ? TypedLine::End::ctrl_c : line.end;
    if (line.end == TypedLine::End::ctrl_d) show_on_terminal("\n");
  }
  return all;
}

std::optional<ChatEntry> ChatInput::next(const std::string& prompt) {
  for (;;) {
    const TypedLine line = read_lines(prompt);
    if (line.end == TypedLine::End::ctrl_d) return std::nullopt;
    if (line.text.size() > most_line_bytes) {
      note(format_text("That is longer than the limit of {} MiB", most_line_bytes >> 20));
      continue;
    }
    ChatEntry entry{.command = line.starts_pasted ? "" : command_of(line.text)};
    const std::string_view rest = std::string_view(line.text).substr(entry.command.size());
    const bool is_block = entry.command.empty() && trimmed(rest).find('\n') != rest.npos;
    entry.text = is_block ? without_blank_lines(rest) : trimmed(rest);
    if (entry.command.empty() && entry.text.empty()) continue;
    // Even a line that Ctrl-C has cleared can be recalled, but it stays off the disk.
    editor_->remember(spelling_of(entry));
    if (line.end == TypedLine::End::ctrl_c) continue;
    history_.add(spelling_of(entry));
    return entry;
  }
}

std::string ChatInput::help() const {
  return std::string(editor_->key_help()) +
         R"(  Ctrl-C              Stop an answer, or clear the line
  Ctrl-D              End the chat

For several lines, paste them, end a line with \, or put """ around them.
To send a message that begins like a command, type a space before it.
)";
}

}  // namespace drywood::cli
