#include "http/client.hpp"

#include <curl/curl.h>

#include <algorithm>
#include <cmath>
#include <fstream>

#include "base/file.hpp"
#include "base/strings.hpp"
#include "protocols/events.hpp"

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

/// Only values that are long enough to be a key count, since hiding every "1" would spoil messages.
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

// The parser's own message would show a part of the text, which may be a part of a secret.
Json parse_document(std::string_view text) {
  auto document = guard([&] { return parse_json(text, "response"); });
  if (document) return *std::move(document);
  fail(ErrorCode::unavailable, "it sent {} bytes that are not JSON, or nest deeper than {}",
       text.size(), max_json_depth);
}

Client::Client(std::string_view url, const HttpOptions& options)
    : options_(options), transport_(read_url(url)) {}

ConnectionOptions Client::read_url(std::string_view url) {
  check_options(options_);
  const ParsedUrl part(url);
  const std::string scheme = part(CURLUPART_SCHEME);
  if (scheme != "http" && scheme != "https") reject_url("has another scheme");
  const std::string port = part(CURLUPART_PORT);
  std::string path = part(CURLUPART_PATH);
  path.erase(path.find_last_not_of('/') + 1);
  base_ = format_text("{}://{}{}{}{}", scheme, part(CURLUPART_HOST), port.empty() ? "" : ":", port,
                      path.empty() ? "/v1" : path);
  query_ = part(CURLUPART_QUERY);
  if (!query_.empty()) query_.insert(0, "?");
  const std::string user = part(CURLUPART_USER, CURLU_URLDECODE);
  const std::string password = part(CURLUPART_PASSWORD, CURLU_URLDECODE);
  if (!options_.api_key.empty() && !(user.empty() && password.empty())) {
    fail(ErrorCode::invalid_argument, "{}: give an API key or a user and password, not both",
         base_);
  }
  secrets_ = query_values(query_);
  // A user without a password is a token.
  secrets_.insert(secrets_.begin(), {options_.api_key, password.empty() ? user : password, query_});
  return {.timeout = options_.timeout.count(),
          .use_proxies = !is_loopback(part(CURLUPART_HOST)),
          .ca_file = utf8_of(options_.ca_file),
          .ca_folder = options_.ca_file.empty() ? std::nullopt : std::optional(std::string()),
          .user = user,
          .password = password};
}

Outcome Client::run(Exchange exchange, const std::stop_token& cancel) {
  exchange.url = base_ + exchange.url + query_;
  if (!options_.api_key.empty())
    exchange.headers.push_back("Authorization: Bearer " + options_.api_key);
  return transport_.run(exchange, cancel);
}

std::vector<openai::RemoteModel> Client::list_models(const std::stop_token& cancel) {
  std::string body;
  const auto receive = [&](const ResponseHead& /*head*/, std::string_view bytes) {
    openai::check_document_size(body.append(bytes).size());
    return true;
  };
  const Time limit = options_.timeout.count();
  const Outcome outcome =
      run({.url = "/models", .silence = limit, .limit = limit, .receive = receive}, cancel);
  if (!outcome.fault.empty()) fail(ErrorCode::unavailable, "{}", outcome.fault);
  if (outcome.head.status != 200) {
    fail(ErrorCode::unavailable, "asked for its models, {}",
         read_error(outcome.head.status, body).error.message);
  }
  const Json document = parse_document(body);
  std::vector<openai::RemoteModel> models;
  for (const Json& entry : JsonField::of_message(document, "its list of models")["data"].array()) {
    models.push_back(openai::read_model(JsonField::of_message(entry, "one of its models")));
  }
  return models;
}

openai::RemoteModel Client::find_model(const std::string& id, const std::stop_token& cancel) {
  const auto models = list_models(cancel);
  const auto found = std::ranges::find(models, id, &openai::RemoteModel::id);
  if (found != models.end()) {
    if (found->available) return *found;
    fail(ErrorCode::unavailable, "it has no working endpoint for {}", quote(id));
  }
  const auto dialect = models.empty() ? openai::Dialect::openai : models.front().dialect;
  if (dialect == openai::Dialect::drywood) {
    fail(ErrorCode::unavailable, "it has no model {}; the first of its {} is {}", quote(id),
         models.size(), quote(models.front().id));
  }
  // Other servers answer to names that they do not list.
  return {.id = id, .dialect = dialect};
}

openai::RemoteError Client::read_error(long status, std::string_view body) const {
  return openai::read_error(status, body, [this](std::string message) {
    for (const std::string& secret : secrets_) replace_each(message, secret, "***");
    return message;
  });
}

Error Client::attribute(Error error) const {
  if (error.code == ErrorCode::corrupt) error.code = ErrorCode::unavailable;
  if (error.code == ErrorCode::unavailable || error.code == ErrorCode::internal) {
    error.message.insert(0, base_ + ": ");
  }
  return error;
}

}  // namespace drywood::http
