#include "cli/console.hpp"

#include <map>

#include "base/strings.hpp"
#include "cli/mapped_files.hpp"
#include "hub/environment.hpp"
#include "os/stream.hpp"

namespace drywood::cli {
namespace {

constexpr std::string_view erase_line = "\r\x1b[K";

bool stderr_is_terminal() {
  return os::Stream(os::Standard::error).is_terminal() && hub::environment("TERM") != "dumb";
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
    if (drawn_) show_on_terminal(erase_line);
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
    show_on_terminal(format_text("{}[{:<{}}] {}", erase_line, filled, width, status));
    if (now - noted_ > 60'000 && !stderr_is_terminal()) {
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

void print(std::string_view text) {
  exit_if_mapped_file_changed();
  if (const std::error_code error = os::Stream(os::Standard::output).write(text)) {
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
  std::string text;
  for (const char c : in_command_terms(line)) {
    const auto byte = static_cast<unsigned char>(c);
    text += byte < 0x20 || byte == 0x7F ? format_text("\\x{:02x}", byte) : std::string(1, c);
  }
  os::Stream(os::Standard::error).write(text + '\n');
}

void show_on_terminal(std::string_view text) {
  if (stderr_is_terminal()) os::Stream(os::Standard::error).write(text);
}

ProgressUpdate progress_bar(std::string title) {
  return [bar = std::make_shared<ProgressBar>(std::move(title))](
             std::uint64_t done, std::uint64_t total) { bar->update(done, total); };
}

}  // namespace drywood::cli
