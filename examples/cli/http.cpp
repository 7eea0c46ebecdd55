#include "http.hpp"

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <exception>
#include <limits>

#include "console.hpp"
#include "drywood/host.hpp"
#include "files.hpp"
#include "interrupt.hpp"

namespace drywood::cli {
namespace {

constexpr int most_redirects = 10;
constexpr int most_retries = 5;  // In a row, with no new byte.
constexpr long most_wait_seconds = 600;

bool is_certificate_error(CURLcode code) {
  return code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE;
}

bool is_passing_status(long status) { return status == 408 || status == 429 || status >= 500; }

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
long seconds_asked(const ResponseHead& response) {
  const long reset = response.status == 429 ? seconds_to_reset(response.header("ratelimit")) : -1;
  // The server rounds to whole seconds, so the quota may be back only in the next one.
  if (reset >= 0) return std::min(reset, std::numeric_limits<long>::max() - 1) + 1;
  return std::max(0L, std::strtol(response.header("retry-after").c_str(), nullptr, 10));
}

void trust_certificates(CURL* curl) {
  for (const char* name : {"REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"}) {
    if (const auto bundle = environment_path(name)) {
      curl_easy_setopt(curl, CURLOPT_CAINFO, bundle->c_str());
      break;
    }
  }
  if (const auto folder = environment("SSL_CERT_DIR")) {
    curl_easy_setopt(curl, CURLOPT_CAPATH, folder->c_str());
  }
}

}  // namespace

std::string ResponseHead::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? std::string() : found->second;
}

/// One request and its response. No exception may cross libcurl, so the callbacks hold it back.
struct HttpClient::Transfer {
  CURL* curl = nullptr;
  HttpSink* sink = nullptr;
  ResponseHead response{};
  CURLcode code = CURLE_OK;
  bool body_begun = false;
  std::exception_ptr exception{};

  template <void (Transfer::*take)(std::string_view)>
  static std::size_t callback(char* bytes, std::size_t /*one*/, std::size_t size, void* self) {
    auto* transfer = static_cast<Transfer*>(self);
    try {
      (transfer->*take)({bytes, size});
      return size;
    } catch (...) {
      transfer->exception = std::current_exception();
      return 0;
    }
  }

  void take_header(std::string_view line) {
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &response.status);
    const std::size_t colon = line.find(':');
    if (colon == std::string_view::npos) return;
    std::string name(line.substr(0, colon));
    for (char& c : name) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
    response.headers[name] = trimmed(line.substr(colon + 1));
  }

  void take_body(std::string_view bytes) {
    if (!response.ok()) return;
    if (!std::exchange(body_begun, true) && response.status == 200) sink->clear();
    sink->append(bytes);
  }
};

HttpClient::HttpClient(const std::string& endpoint, std::string token, long timeout_seconds)
    : curl_(curl_easy_init(), curl_easy_cleanup),
      origin_(endpoint.substr(0, endpoint.find('/', endpoint.find("//") + 2)) + '/'),
      token_(std::move(token)) {
  CURL* curl = curl_.get();
  if (curl == nullptr) fail("libcurl cannot start");
  const curl_xferinfo_callback watch = [](void*, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
    return interrupted() ? 1 : 0;
  };
  curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, watch);
  curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
  curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, &Transfer::callback<&Transfer::take_header>);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, &Transfer::callback<&Transfer::take_body>);
  curl_easy_setopt(curl, CURLOPT_USERAGENT, ("drywood/" + std::string(version())).c_str());
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 1L << 18);
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, timeout_seconds);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, timeout_seconds);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  trust_certificates(curl);
}

std::string HttpClient::host() const {
  // An address may carry a user and password before an "@".
  const std::size_t start = origin_.find_last_of("/@", origin_.size() - 2) + 1;
  return origin_.substr(start, origin_.size() - 1 - start);
}

void HttpClient::request(const std::string& url, Transfer& transfer) {
  const bool plain_allowed = origin_.starts_with("http://");
  if (!url.starts_with("https://") && !(plain_allowed && url.starts_with("http://"))) {
    fail("{} pointed to an address that is not https, so it was not followed", host());
  }
  std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers(nullptr, curl_slist_free_all);
  if (has_token() && url.starts_with(origin_)) {
    headers.reset(curl_slist_append(nullptr, ("Authorization: Bearer " + token_).c_str()));
  }
  const std::string range = fmt::format("{}-", transfer.sink->size());
  CURL* curl = curl_.get();
  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.get());
  curl_easy_setopt(curl, CURLOPT_RANGE, transfer.sink->size() > 0 ? range.c_str() : nullptr);
  curl_easy_setopt(curl, CURLOPT_HEADERDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  transfer.code = curl_easy_perform(curl);
  throw_if_interrupted();
  if (transfer.exception) std::rethrow_exception(transfer.exception);
  reached_ = reached_ || transfer.response.status != 0;
}

// Redirects are followed here, because where libcurl takes a token along depends on its version.
HttpClient::Transfer HttpClient::follow(std::string url, HttpSink& sink) {
  for (int redirects = 0; redirects <= most_redirects; ++redirects) {
    Transfer transfer{.curl = curl_.get(), .sink = &sink};
    request(url, transfer);
    const char* next = nullptr;
    curl_easy_getinfo(curl_.get(), CURLINFO_REDIRECT_URL, &next);
    if (transfer.code != CURLE_OK || next == nullptr) return transfer;
    url = next;
  }
  fail("{} redirected more than {} times. Check HF_ENDPOINT", host(), most_redirects);
}

ResponseHead HttpClient::get(const std::string& url, HttpSink& sink) {
  std::uint64_t furthest = sink.size();
  for (int retries = 0;; ++retries) {
    const Transfer transfer = follow(url, sink);
    const bool broken = transfer.code != CURLE_OK;
    if (!broken && !is_passing_status(transfer.response.status)) return transfer.response;
    if (sink.size() > furthest) retries = 0;
    furthest = std::max(furthest, sink.size());

    const std::string cause = broken ? curl_easy_strerror(transfer.code)
                                     : fmt::format("HTTP {}", transfer.response.status);
    if (is_certificate_error(transfer.code)) {
      fail<Unreachable>("cannot trust {}: {}. Set SSL_CERT_FILE to your certificates", host(),
                        cause);
    }
    const long asked = seconds_asked(transfer.response);
    if (asked > most_wait_seconds) {
      fail<Unreachable>("{} answered {} and asks for a wait of {} s. Try again after that", host(),
                        cause, asked);
    }
    if (transfer.response.status == 429 && retries == most_retries) {
      fail<Unreachable>("{} keeps limiting the rate of requests (HTTP 429). Try again later",
                        host());
    }
    // With no network at all, waiting only delays the message.
    if (retries == (reached_ ? most_retries : 1)) {
      fail<Unreachable>("cannot download from {}: {}. Check the connection, and try again", host(),
                        cause);
    }
    if (asked > 0)
      note(fmt::format("{} answered {}. Waiting {} s, as it asks", host(), cause, asked));
    pause_for(std::chrono::milliseconds(std::max(200L << retries, 1000 * asked)));
  }
}

}  // namespace drywood::cli
