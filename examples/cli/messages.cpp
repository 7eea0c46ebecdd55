#include "messages.hpp"

#include <algorithm>
#include <functional>
#include <map>
#include <mutex>
#include <utility>

namespace drywood::cli {
namespace {

/// A message about one option begins with its name and a colon. Each of these has a flag that is
/// spelled the same, with dashes.
constexpr std::string_view options_with_flags[]{
    "checkpoint", "chunk",     "context", "drop_layers", "kv_memory", "kv_type",
    "memory",     "prune_ffn", "size",    "text_tokens", "threads"};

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

void replace_each(std::string& text, std::string_view old, std::string_view replacement) {
  for (std::size_t at = 0; (at = text.find(old, at)) != text.npos; at += replacement.size()) {
    text.replace(at, old.size(), replacement);
  }
}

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

}  // namespace drywood::cli
