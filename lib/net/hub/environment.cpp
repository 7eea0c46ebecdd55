#include "hub/environment.hpp"

#include <cstdlib>

#include "base/file.hpp"
#include "base/strings.hpp"
#include "os/program.hpp"

namespace drywood::hub {
namespace {

fs::path home_folder() {
  const auto home = environment(os::home_variable);
  if (!home)
    fail(ErrorCode::invalid_argument,
         "{} is not set. Set it, or set XDG_CACHE_HOME to a folder for models", os::home_variable);
  return *home;
}

fs::path hub_home() {
  if (const auto home = environment_path("HF_HOME")) return *home;
  return user_cache_folder() / "huggingface";
}

bool switched_on(const char* name) {
  const std::string value = ascii_lower(environment(name).value_or(""));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

HubToken checked_token(std::string_view text, const std::string& origin) {
  const std::string_view token = trimmed(text);
  if (!is_visible_ascii(token)) {
    fail(ErrorCode::invalid_argument,
         "{}: a token cannot hold spaces or special characters. Copy it again", origin);
  }
  return {std::string(token), origin};
}

}  // namespace

std::optional<std::string> environment(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

std::optional<fs::path> environment_path(const char* name) {
  const auto value = environment(name);
  if (!value) return std::nullopt;
  return value->starts_with("~/") ? home_folder() / value->substr(2) : fs::path(*value);
}

fs::path user_cache_folder() {
  if (const auto folder = environment_path("XDG_CACHE_HOME")) return *folder;
  return home_folder() / ".cache";
}

fs::path hub_cache_folder() {
  for (const char* name : {"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}) {
    if (const auto folder = environment_path(name)) return fs::absolute(*folder);
  }
  return fs::absolute(hub_home() / "hub");
}

const char* hub_offline_variable() {
  for (const char* name : {"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}) {
    if (switched_on(name)) return name;
  }
  return nullptr;
}

std::string hub_endpoint() {
  std::string endpoint = environment("HF_ENDPOINT").value_or("https://huggingface.co");
  while (endpoint.ends_with('/')) endpoint.pop_back();
  if (!endpoint.starts_with("https://") && !endpoint.starts_with("http://")) {
    fail(ErrorCode::invalid_argument,
         "HF_ENDPOINT: expected an address that begins with https:// or http://");
  }
  return endpoint;
}

HubToken hub_token() {
  if (switched_on("HF_HUB_DISABLE_IMPLICIT_TOKEN")) return {.disabled = true};
  for (const char* name : {"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"}) {
    if (const auto token = environment(name)) return checked_token(*token, name);
  }
  auto path = environment_path("HF_TOKEN_PATH");
  // A service may have HF_HUB_CACHE and no home at all.
  if (!path &&
      (environment("HF_HOME") || environment("XDG_CACHE_HOME") || environment(os::home_variable))) {
    path = hub_home() / "token";
  }
  std::error_code ignored;
  if (!path || !fs::is_regular_file(*path, ignored)) return {};
  return checked_token(read_text_file(*path, 65536), path->string());
}

Time hub_timeout() {
  const std::string given = environment("HF_HUB_DOWNLOAD_TIMEOUT").value_or("");
  const long seconds = std::strtol(given.c_str(), nullptr, 10);
  return 1000 * static_cast<Time>(seconds > 0 ? std::min(seconds, 3600L) : 30);
}

}  // namespace drywood::hub
