#include "hub_settings.hpp"

#include <algorithm>
#include <cctype>
#include <cstdlib>

#include "failure.hpp"
#include "files.hpp"

namespace drywood::cli {
namespace {

fs::path hub_home() {
  if (const auto home = environment_path("HF_HOME")) return *home;
  return user_cache_folder() / "huggingface";
}

bool switched_on(const char* name) {
  std::string value = environment(name).value_or("");
  for (char& c : value) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

HubToken checked_token(std::string_view text, const std::string& origin) {
  const std::string_view token = trimmed(text);
  if (!std::all_of(token.begin(), token.end(), [](char c) { return c > ' ' && c <= '~'; })) {
    fail("{}: a token cannot hold spaces or special characters. Copy it again", origin);
  }
  return {std::string(token), origin};
}

}  // namespace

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
    fail("HF_ENDPOINT: expected an address that begins with https:// or http://");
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
  if (!path && (environment("HF_HOME") || environment("XDG_CACHE_HOME") || environment("HOME"))) {
    path = hub_home() / "token";
  }
  std::error_code ignored;
  if (!path || !fs::is_regular_file(*path, ignored)) return {};
  return checked_token(read_lines(*path), path->string());
}

long hub_timeout() {
  const std::string given = environment("HF_HUB_DOWNLOAD_TIMEOUT").value_or("");
  const long seconds = std::strtol(given.c_str(), nullptr, 10);
  return seconds > 0 ? std::min(seconds, 3600L) : 30;
}

}  // namespace drywood::cli
