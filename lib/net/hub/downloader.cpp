#include "hub/downloader.hpp"

#include <algorithm>
#include <cstdlib>
#include <limits>

#include "base/file.hpp"
#include "hub/environment.hpp"

namespace drywood::hub {
namespace {

constexpr int most_redirects = 10;
constexpr int most_retries = 5;  // In a row, with no new byte.
constexpr long most_wait_seconds = 600;

bool is_temporary(long status) { return status == 408 || status == 429 || status >= 500; }

/// The `t` of a used-up quota in a header such as `RateLimit: "api";r=0;t=55`, or else -1.
long seconds_to_reset(std::string header) {
  std::erase(header, ' ');
  constexpr std::string_view used_up = ";r=0;t=";
  long longest = -1;
  for (std::size_t at = 0; (at = header.find(used_up, at)) != header.npos;) {
    at += used_up.size();
    longest = std::max(longest, std::strtol(&header[at], nullptr, 10));
  }
  return longest;
}

/// How many seconds the server asks us to stay away; 0 if it does not say.
long seconds_asked(const http::ResponseHead& response) {
  const long reset = response.status == 429 ? seconds_to_reset(response.header("ratelimit")) : -1;
  // The server rounds to whole seconds, so the quota may be back only in the next one.
  if (reset >= 0) return std::min(reset, std::numeric_limits<long>::max() - 1) + 1;
  return std::max(0L, std::strtol(response.header("retry-after").c_str(), nullptr, 10));
}

http::ConnectionOptions connection_options() {
  http::ConnectionOptions options{.timeout = hub_timeout(),
                                  .ca_folder = environment("SSL_CERT_DIR")};
  for (const char* name :
       {"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"}) {  // The last wins.
    if (const auto bundle = environment_path(name)) options.ca_file = utf8_of(*bundle);
  }
  return options;
}

}  // namespace

Downloader::Downloader(const std::string& endpoint, std::string token, const Reporter& reporter)
    : origin_(endpoint.substr(0, endpoint.find('/', endpoint.find("//") + 2)) + '/'),
      token_(std::move(token)),
      reporter_(reporter),
      transport_(connection_options()) {}

std::string Downloader::host() const {
  // An address may carry a user and password before an "@".
  const std::size_t start = origin_.find_last_of("/@", origin_.size() - 2) + 1;
  return origin_.substr(start, origin_.size() - 1 - start);
}

http::Outcome Downloader::get_once(const std::string& url, HttpSink& sink) {
  const bool plain_allowed = origin_.starts_with("http://");
  if (!url.starts_with("https://") && !(plain_allowed && url.starts_with("http://"))) {
    fail(ErrorCode::io, "{} pointed to an address that is not https, so it was not followed",
         host());
  }
  http::Exchange exchange{.url = url, .silence = hub_timeout()};
  if (has_token() && url.starts_with(origin_))
    exchange.headers.push_back("Authorization: Bearer " + token_);
  if (sink.size() > 0) exchange.headers.push_back(format_text("Range: bytes={}-", sink.size()));
  exchange.receive = [&sink, begun = false](const http::ResponseHead& head,
                                            std::string_view bytes) mutable {
    if (!has_content(head)) return false;
    if (!std::exchange(begun, true) && head.status == 200) sink.clear();
    sink.append(bytes);
    return true;
  };
  http::Outcome outcome = transport_.run(exchange, reporter_.cancel);
  reached_ = reached_ || outcome.head.status != 0;
  return outcome;
}

// Redirects are followed here, because where libcurl takes a token along depends on its version.
http::Outcome Downloader::follow(std::string url, HttpSink& sink) {
  for (int redirects = 0; redirects <= most_redirects; ++redirects) {
    http::Outcome outcome = get_once(url, sink);
    if (outcome.redirect.empty()) return outcome;
    url = outcome.redirect;
  }
  fail(ErrorCode::io, "{} redirected more than {} times. Check HF_ENDPOINT", host(),
       most_redirects);
}

http::ResponseHead Downloader::get(const std::string& url, HttpSink& sink) {
  std::uint64_t furthest = sink.size();
  for (int retries = 0;; ++retries) {
    const http::Outcome outcome = follow(url, sink);
    const bool broken = !outcome.fault.empty();
    if (!broken && !is_temporary(outcome.head.status)) return outcome.head;
    if (sink.size() > furthest) retries = 0;
    furthest = std::max(furthest, sink.size());

    const std::string cause = broken ? outcome.fault : format_text("HTTP {}", outcome.head.status);
    if (outcome.untrusted) {
      fail(ErrorCode::unavailable, "cannot trust {}: {}. Set SSL_CERT_FILE to your certificates",
           host(), cause);
    }
    const long asked = seconds_asked(outcome.head);
    if (asked > most_wait_seconds) {
      fail(ErrorCode::unavailable,
           "{} answered {} and asks for a wait of {} s. Try again after that", host(), cause,
           asked);
    }
    if (outcome.head.status == 429 && retries == most_retries) {
      fail(ErrorCode::unavailable,
           "{} keeps limiting the rate of requests (HTTP 429). Try again later", host());
    }
    // With no network at all, waiting only delays the message.
    if (retries == (reached_ ? most_retries : 1)) {
      fail(ErrorCode::unavailable,
           "cannot download from {}: {}. Check the connection, and try again", host(), cause);
    }
    if (asked > 0)
      reporter_.note(format_text("{} answered {}. Waiting {} s, as it asks", host(), cause, asked));
    cancellable_sleep(static_cast<Time>(std::max(200L << retries, 1000 * asked)), reporter_.cancel);
  }
}

}  // namespace drywood::hub
