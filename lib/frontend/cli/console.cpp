#include "cli/console.hpp"

#include <map>
#include <numeric>

#include "base/strings.hpp"
#include "cli/mapped_files.hpp"
#include "hub/environment.hpp"
#include "os/stream.hpp"

namespace drywood::cli {
namespace {

constexpr std::string_view erase_line = "\r\x1b[K";

void redraw(std::string_view line) {
  if (can_redraw()) os::Stream(os::Standard::error).write(std::string(erase_line).append(line));
}

std::string escape_controls(std::string_view text, std::string_view kept) {
  std::string result;
  for (Utf8Char next; !text.empty(); text.remove_prefix(next.size)) {
    next = read_utf8(text);
    const auto code = static_cast<std::uint32_t>(next.code);
    if (!next.valid || (code < 0x20 && kept.find(text[0]) == kept.npos)) {
      next.size = 1;
      result += format_text("\\x{:02x}", static_cast<unsigned char>(text[0]));
    } else if (code >= 0x7F && code < 0xA0) {
      // JSON may hold these as they are, so they get JSON's own spelling.
      result += format_text("\\u{:04x}", code);
    } else {
      result += text.substr(0, next.size);
    }
  }
  return result;
}

/// Levenshtein's distance.
std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), std::size_t{0});
  for (const char letter : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t i = 1; i < row.size(); ++i) {
      const std::size_t replaced = diagonal + (letter == to[i - 1] ? 0 : 1);
      diagonal = std::exchange(row[i], std::min({replaced, row[i] + 1, row[i - 1] + 1}));
    }
  }
  return row.back();
}

/// A message about one option begins with its name and a colon. Each of these has a flag that is
/// spelled the same, with dashes.
constexpr std::string_view options_with_flags[]{
    "checkpoint", "chunk",  "context",   "dimensions", "drop_layers", "kv_memory",
    "kv_type",    "memory", "prune_ffn", "size",       "text_tokens", "threads"};

constexpr std::pair<std::string_view, std::string_view> remedies[]{
    {"raise the context", "raise --context"},
    {"raise the KV memory", "raise --kv-memory"},
    {"KV memory: ", "--kv-memory: "},
    {"raise its memory budget", "raise --kv-memory"},
    {"Raise the limit, or lower context, kv_memory, max_running or chunk",
     "Raise --memory, or lower --context, --kv-memory or --chunk"},
    {"supply a template with --chat-template (in the library, `ModelOptions::chat_template`)",
     "give one with --chat-template FILE"},
    {"use strict checks", "use --checks strict"},
    {"set a temperature limit", "set --max-celsius"},
    {"Ask for fewer threads", "Lower --threads"},
    {"Verify the model, and open it again", "Check it with `drywood info --verify`"},
    {"and verify the model", "and check the model with `drywood info --verify`"},
    {"or prune the model", "or use --prune-ffn or --drop-layers"},
    {"draft_model", "--draft MODEL"}};

struct PathNames {
  std::mutex mutex;
  /// In falling order, so that a path comes before those that it begins with.
  std::map<std::string, std::string, std::greater<>> names;
};

/// Never destroyed, because a detached thread may still write a message as the process ends.
PathNames& path_names() {
  static auto* const names = new PathNames;
  return *names;
}

class ProgressBar {
 public:
  explicit ProgressBar(std::string title) : title_(std::move(title)) {}
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() {
    if (drawn_) redraw("");
  }

  void update(std::uint64_t done, std::uint64_t total) {
    const Time now = steady_time();
    if (drawn_ && now - *drawn_ < 100) return;
    if (!std::exchange(drawn_, now)) note(title_);
    constexpr std::size_t width = 30;
    const double share = done >= total ? 1 : static_cast<double>(done) / static_cast<double>(total);
    const std::string filled(static_cast<std::size_t>(share * width), '#');
    std::string status = format_text("{:3.0f}%", share * 100);
    const double seconds = (now - begun_) / 1000;
    if (seconds > 5 && share > 0.01) {
      const double left = seconds * (1 - share) / share;
      status += left < 100 ? format_text(", about {:.0f} s left", left)
                           : format_text(", about {:.0f} min left", left / 60);
    }
    redraw(format_text("[{:<{}}] {}", filled, width, status));
    if (now - noted_ > 60'000 && !can_redraw()) {
      noted_ = now;
      note(status);
    }
  }

 private:
  std::string title_;
  Time begun_ = steady_time();
  Time noted_ = begun_;
  std::optional<Time> drawn_;
};

}  // namespace

void name_in_messages(const std::filesystem::path& path, std::string name) {
  PathNames& known = path_names();
  const std::lock_guard lock(known.mutex);
  known.names[path.string()] = std::move(name);
}

std::string in_command_terms(std::string_view message) {
  std::string text(message);
  const std::string_view subject = message.substr(0, message.find(": "));
  const auto* const last = std::end(options_with_flags);
  std::error_code ignored;  // A file of that name would be the subject instead.
  if (std::find(std::begin(options_with_flags), last, subject) != last &&
      !std::filesystem::exists(subject, ignored)) {
    std::replace(text.data(), text.data() + subject.size(), '_', '-');
    text.insert(0, "--");
  }
  for (const auto& [library, command] : remedies) replace_each(text, library, command);
  PathNames& known = path_names();
  const std::lock_guard lock(known.mutex);
  for (const auto& [path, name] : known.names) replace_each(text, path, name);
  return text;
}

std::string printable(std::string_view text) {
  // The two halves of a CRLF may come in different pieces.
  std::string lines(text.substr(0, text.size() - (text.ends_with('\r') ? 1 : 0)));
  replace_each(lines, "\r\n", "\n");
  return escape_controls(lines, "\t\n");
}

void print(std::string_view text) {
  exit_if_mapped_file_changed();
  const os::Stream output(os::Standard::output);
  static const bool terminal = output.is_terminal();
  if (const std::error_code error = terminal ? output.write(printable(text)) : output.write(text)) {
    fail("cannot write to stdout: {}", error.message());
  }
}

void print_record(const Json& record, bool as_json) {
  if (as_json) return print(record.dump_strict() + '\n');
  for (const auto& [name, field] : JsonField(record, "result").members()) {
    const double* real = field.json().get<double>();
    const std::string text = real != nullptr           ? format_text("{:.6g}", *real)
                             : field.is<std::string>() ? field.string()
                                                       : field.json().dump_strict();
    print(format_text("{:<16} {}\n", name, text));
  }
}

void note(std::string_view line) {
  os::Stream(os::Standard::error).write(escape_controls(in_command_terms(line), "") + '\n');
}

bool can_redraw() {
  return os::Stream(os::Standard::error).is_terminal() && hub::environment("TERM") != "dumb";
}

bool can_dim() { return can_redraw() && !hub::environment("NO_COLOR"); }

void show_on_terminal(std::string_view text, Style style) {
  const os::Stream error(os::Standard::error);
  if (!error.is_terminal()) return;
  // Each piece ends its own style, so that no way of ending the process leaves the terminal dim.
  const bool dim = style == Style::dim && can_dim();
  error.write(dim ? "\x1b[2m" + printable(text) + "\x1b[0m" : printable(text));
}

std::string did_you_mean(std::string_view typed, const std::vector<std::string>& names) {
  std::string best;
  std::size_t least = typed.size() < 4 ? 2 : 3;
  for (const std::string& name : names) {
    const bool begun = typed.size() >= 4 && name.starts_with(typed);
    const std::size_t distance = begun ? 1 : edit_distance(typed, name);
    if (distance >= least) continue;
    least = distance;
    best = name;
  }
  return best.empty() ? best : format_text(". Did you mean {}?", best);
}

ProgressUpdate progress_bar(std::string title) {
  return [bar = std::make_shared<ProgressBar>(std::move(title))](
             std::uint64_t done, std::uint64_t total) { bar->update(done, total); };
}

}  // namespace drywood::cli
