#include "http/settings.hpp"

#include <curl/curl.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <memory>
#include <vector>

#include "base/error.hpp"

namespace drywood::http {
namespace {

[[noreturn]] void reject_url(std::string_view why) {
  fail(ErrorCode::invalid_argument,
       "the server's URL {}; expected http[s]://[USER:PASSWORD@]HOST[:PORT][/PATH][?QUERY]", why);
}

class ParsedUrl {
 public:
  explicit ParsedUrl(std::string_view url) {
    if (!handle_) throw std::bad_alloc();
    if (!is_visible_ascii(url)) reject_url("has a space or a character outside ASCII");
    const std::size_t scheme_end = url.find("://");
    if (scheme_end == std::string_view::npos) reject_url("has no scheme");
    // A password with a slash in it would pass for a host and a path, and so be sent and shown.
    const std::string_view rest = url.substr(scheme_end + 3);
    if (rest.find('@', rest.find_first_of("/?#")) != std::string_view::npos) {
      reject_url("has an @ after a /, ? or #, which a password must spell as %2F, %3F and %23");
    }
    if (rest.find('#') != std::string_view::npos) reject_url("has a #");
    if (rest.starts_with('/') ||
        curl_url_set(handle_.get(), CURLUPART_URL, std::string(url).c_str(), 0) != CURLUE_OK) {
      reject_url("has a bad scheme, host or port");
    }
  }

  /// Empty if the URL has no such part.
  std::string operator()(CURLUPart part, unsigned flags = 0) const {
    char* text = nullptr;
    if (curl_url_get(handle_.get(), part, &text, flags) == CURLUE_URLDECODE) {
      reject_url("has a control character in its user or password");
    }
    const std::unique_ptr<char, decltype(&curl_free)> owned(text, curl_free);
    return text != nullptr ? text : "";
  }

 private:
  std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> handle_{curl_url(), curl_url_cleanup};
};

bool is_loopback(const std::string& host) noexcept {
  return curl_strequal(host.c_str(), "localhost") != 0 || host == "[::1]" ||
         (host.starts_with("127.") && host.find_first_not_of("0123456789.") == std::string::npos);
}

/// Those long enough to be a key. To hide every "1" would spoil a message.
std::vector<std::string> query_values(std::string_view query) {
  constexpr std::size_t shortest = 8;
  std::vector<std::string> values;
  while (!query.empty()) {
    std::string_view value = query.substr(1, query.find('&', 1) - 1);
    query.remove_prefix(value.size() + 1);
    value.remove_prefix(value.find('=') + 1);
    if (value.size() >= shortest) values.emplace_back(value);
  }
  return values;
}

void check_time(std::string_view name, Milliseconds time, int least) {
  constexpr std::chrono::milliseconds day = std::chrono::hours(24);
  if (std::isnan(time.count()) || time.count() < least || time > day) {
    fail(ErrorCode::invalid_argument, "{}: expected {} to {} ms, found {}", name, least,
         day.count(), time.count());
  }
}

void check_options(const HttpOptions& options) {
  if (!is_visible_ascii(options.api_key)) {
    fail(ErrorCode::invalid_argument, "api_key: expected ASCII with no space or line break");
  }
  check_time("timeout", options.timeout, 1);
  check_time("silence_timeout", options.silence_timeout, 1);
  check_time("resume_timeout", options.resume_timeout, 0);
  if (options.max_response_bytes == 0) {
    fail(ErrorCode::invalid_argument, "max_response_bytes: expected at least 1, found 0");
  }
  if (!options.ca_file.empty() && std::ifstream(options.ca_file).peek() == EOF) {
    fail(ErrorCode::invalid_argument, "ca_file: {} cannot be read, or is empty",
         display(options.ca_file));
  }
}

}  // namespace

bool is_visible_ascii(std::string_view text) noexcept {
  return std::ranges::all_of(text, [](char c) { return c > ' ' && c <= '~'; });
}

Settings::Settings(std::string_view url, const HttpOptions& given) : options(given) {
  check_options(options);
  const ParsedUrl part(url);
  const std::string scheme = part(CURLUPART_SCHEME);
  if (scheme != "http" && scheme != "https") reject_url("has another scheme");
  const std::string port = part(CURLUPART_PORT);
  std::string path = part(CURLUPART_PATH);
  path.erase(path.find_last_not_of('/') + 1);
  base = format_text("{}://{}{}{}{}", scheme, part(CURLUPART_HOST), port.empty() ? "" : ":", port,
                     path.empty() ? "/v1" : path);
  query = part(CURLUPART_QUERY);
  if (!query.empty()) query.insert(0, "?");
  user = part(CURLUPART_USER, CURLU_URLDECODE);
  password = part(CURLUPART_PASSWORD, CURLU_URLDECODE);
  loopback = is_loopback(part(CURLUPART_HOST));
  if (!options.api_key.empty() && !(user.empty() && password.empty())) {
    fail(ErrorCode::invalid_argument, "{}: give an API key or a user and password, not both", base);
  }
}

std::string Settings::censor(std::string text) const {
  constexpr std::string_view mask = "***";
  // A user without a password is a token.
  std::vector<std::string> secrets = query_values(query);
  secrets.insert(secrets.begin(), {options.api_key, password.empty() ? user : password, query});
  for (const std::string& secret : secrets) {
    if (secret.empty()) continue;
    std::string rest;
    std::size_t start = 0;
    for (std::size_t at = 0; (at = text.find(secret, start)) != std::string::npos;) {
      rest.append(text, start, at - start).append(mask);
      start = at + secret.size();
    }
    text = rest.append(text, start);
  }
  return text;
}

}  // namespace drywood::http
