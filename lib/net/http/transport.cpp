#include "http/transport.hpp"

#include <curl/curl.h>

#include <algorithm>
#include <cmath>
#include <exception>

#include "base/reporter.hpp"
#include "base/strings.hpp"
#include "drywood/host.hpp"
#include "os/socket.hpp"

namespace drywood::http {
namespace {

constexpr std::size_t most_idle_connections = 8;
// Once the receiver has all that it needs, we wait this long for the response to end, so that its
// connection can be used again.
constexpr Time closing_time = 100;

long whole_milliseconds(Time time) noexcept { return static_cast<long>(std::ceil(time)); }

/// One exchange on a multi handle, which can be woken by a stop and holds the connection.
class Transfer {
 public:
  Transfer(CURLM* multi, const ConnectionOptions& options, const Exchange& exchange)
      : multi_(multi), exchange_(exchange) {
    if (!easy_) throw std::bad_alloc();
    set_connection(options);
    set_request();
    if (curl_multi_add_handle(multi_, easy_.get()) != CURLM_OK) throw std::bad_alloc();
  }
  Transfer(const Transfer&) = delete;
  Transfer& operator=(const Transfer&) = delete;
  ~Transfer() { curl_multi_remove_handle(multi_, easy_.get()); }

  Outcome run(const std::stop_token& cancel) {
    const std::stop_callback wake(cancel, [this] { curl_multi_wakeup(multi_); });
    for (curl_off_t sent = 0;;) {
      throw_if_cancelled(cancel);
      int running = 0;
      check(curl_multi_perform(multi_, &running));
      if (thrown_) std::rethrow_exception(thrown_);
      if (running == 0) return outcome();
      if (const auto now_sent = get<curl_off_t>(CURLINFO_SIZE_UPLOAD_T); now_sent != sent) {
        sent = now_sent;
        last_activity_ = steady_time();
      }
      const auto left =
          last_activity_ + (satisfied_ ? closing_time : exchange_.silence) - steady_time();
      if (left <= 0) {
        if (satisfied_) return {head_};
        return {head_, format_text("silent for {} ms", whole_milliseconds(exchange_.silence))};
      }
      check(
          curl_multi_poll(multi_, nullptr, 0, static_cast<int>(whole_milliseconds(left)), nullptr));
    }
  }

 private:
  template <class T>
  void set(CURLoption option, T value) {
    if (const CURLcode code = curl_easy_setopt(easy_.get(), option, value); code != CURLE_OK) {
      fail(ErrorCode::unavailable, "libcurl refused option {}: {}", static_cast<int>(option),
           curl_easy_strerror(code));
    }
  }

  template <class T>
  T get(CURLINFO info) const noexcept {
    T value{};
    curl_easy_getinfo(easy_.get(), info, &value);
    return value;
  }

  static void check(CURLMcode code) {
    if (code != CURLM_OK) fail(ErrorCode::unavailable, "libcurl: {}", curl_multi_strerror(code));
  }

  void add_header(const std::string& line) {
    curl_slist* longer = curl_slist_append(headers_.get(), line.c_str());
    if (longer == nullptr) throw std::bad_alloc();
    if (!headers_) headers_.reset(longer);
  }

  void set_connection(const ConnectionOptions& options) {
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_ERRORBUFFER, message_);
    set(CURLOPT_USERAGENT, format_text("drywood/{}", version()).c_str());
    set(CURLOPT_CONNECTTIMEOUT_MS, whole_milliseconds(options.timeout));
    if (!options.use_proxies) set(CURLOPT_PROXY, "");
    if (!options.ca_file.empty()) set(CURLOPT_CAINFO, options.ca_file.c_str());
    if (const auto& folder = options.ca_folder) {
      // A failure is ignored, because not every TLS library has such a folder.
      curl_easy_setopt(easy_.get(), CURLOPT_CAPATH, folder->empty() ? nullptr : folder->c_str());
    }
    if (!options.user.empty() || !options.password.empty()) {
      set(CURLOPT_USERNAME, options.user.c_str());
      set(CURLOPT_PASSWORD, options.password.c_str());
    }
  }

  void set_request() {
    set(CURLOPT_URL, exchange_.url.c_str());
    if (exchange_.body.empty()) set(CURLOPT_BUFFERSIZE, 1L << 18);  // It may be a large download.
    set(CURLOPT_CUSTOMREQUEST, exchange_.method);
    if (exchange_.limit) set(CURLOPT_TIMEOUT_MS, whole_milliseconds(*exchange_.limit));
    if (!exchange_.body.empty()) {
      set(CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(exchange_.body.size()));
      set(CURLOPT_POSTFIELDS, exchange_.body.data());
      add_header("Content-Type: application/json");
      add_header("Expect:");  // It would cost a round trip.
    }
    for (const std::string& line : exchange_.headers) add_header(line);
    set(CURLOPT_HTTPHEADER, headers_.get());
    set(CURLOPT_WRITEFUNCTION, &Transfer::on_body);
    set(CURLOPT_WRITEDATA, this);
    set(CURLOPT_HEADERFUNCTION, &Transfer::on_header);
    set(CURLOPT_HEADERDATA, this);
  }

  static std::size_t on_header(char* line, std::size_t /*one*/, std::size_t size,
                               void* context) noexcept {
    auto& self = *static_cast<Transfer*>(context);
    return self.attempt([&] { self.note_header({line, size}); }) ? size : 0;
  }

  // Old versions of libcurl take any number of headers, and a cut among them for a whole response.
  void note_header(std::string_view line) {
    constexpr std::size_t most_header_bytes = 256 << 10;
    last_activity_ = steady_time();
    head_ended_ = head_ended_ || line == "\r\n" || line == "\n";
    header_bytes_ += line.size();
    if (header_bytes_ > most_header_bytes) {
      fail(ErrorCode::unavailable, "its headers have more than {} bytes", most_header_bytes);
    }
    // A proxy's response, or an interim one, may have come first.
    if (line.starts_with("HTTP/")) head_.headers.clear();
    head_.status = get<long>(CURLINFO_RESPONSE_CODE);
    if (const std::size_t colon = line.find(':'); colon != line.npos) {
      head_.headers[ascii_lower(line.substr(0, colon))] = trimmed(line.substr(colon + 1));
    }
  }

  static std::size_t on_body(char* bytes, std::size_t /*one*/, std::size_t size,
                             void* context) noexcept {
    auto& self = *static_cast<Transfer*>(context);
    if (self.satisfied_) return 0;
    const bool taken = self.attempt([&] {
      self.satisfied_ = !self.exchange_.receive(self.head_, {bytes, size});
    });
    self.last_activity_ = steady_time();  // Only now, since the receiver may be slow.
    return taken ? size : 0;
  }

  /// An exception must not pass through libcurl.
  template <class Body>
  bool attempt(const Body& body) noexcept {
    try {
      body();
    } catch (...) {
      thrown_ = std::current_exception();
    }
    return !thrown_;
  }

  Outcome outcome() const {
    int more = 0;
    const CURLMsg* report = curl_multi_info_read(multi_, &more);
    const CURLcode code = report != nullptr ? report->data.result : CURLE_RECV_ERROR;
    if (code == CURLE_OK && !head_ended_) return {{}, "the connection closed among the headers"};
    if (code == CURLE_OK || satisfied_) {
      const char* redirect = get<char*>(CURLINFO_REDIRECT_URL);
      return {.head = head_, .redirect = redirect != nullptr ? redirect : ""};
    }
    std::string fault = message_[0] != '\0' ? message_ : curl_easy_strerror(code);
    std::ranges::replace_if(
        fault, [](char c) { return c < ' ' || c > '~'; }, ' ');
    const auto cause = static_cast<int>(get<long>(CURLINFO_OS_ERRNO));
    const bool refused =
        code == CURLE_COULDNT_CONNECT && os::means_refused({cause, std::system_category()});
    return {head_, std::move(fault), refused,
            code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE};
  }

  CURLM* multi_;
  const Exchange& exchange_;
  char message_[CURL_ERROR_SIZE] = {};
  ResponseHead head_;
  std::exception_ptr thrown_;
  Time last_activity_ = steady_time();
  std::size_t header_bytes_ = 0;
  bool head_ended_ = false;
  bool satisfied_ = false;
  std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers_{nullptr,
                                                                       curl_slist_free_all};
  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> easy_{curl_easy_init(), curl_easy_cleanup};
};

}  // namespace

/// Holds at most one connection, between exchanges too.
class Transport::Connection {
 public:
  Connection() {
    if (multi_ == nullptr) fail(ErrorCode::unavailable, "no memory or file descriptor is left");
  }
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection() {
    [[maybe_unused]] const os::PipeSignalBlock block;
    curl_multi_cleanup(multi_);
  }

  Outcome run(const ConnectionOptions& options, const Exchange& exchange,
              const std::stop_token& cancel) {
    // Before 7.87, libcurl's TLS writes to a closed connection raise SIGPIPE.
    [[maybe_unused]] const os::PipeSignalBlock block;
    return Transfer(multi_, options, exchange).run(cancel);
  }

 private:
  CURLM* multi_ = curl_multi_init();
};

std::string ResponseHead::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? std::string() : found->second;
}

Transport::Transport(ConnectionOptions options) : options_(std::move(options)) {
  // We never call `curl_global_cleanup`, so that we cannot end the host's own use of libcurl.
  static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  if (started != CURLE_OK) {
    fail(ErrorCode::internal, "libcurl cannot start: {}", curl_easy_strerror(started));
  }
}

Transport::~Transport() = default;

Outcome Transport::run(const Exchange& exchange, const std::stop_token& cancel) {
  std::unique_ptr<Connection> connection;
  if (const std::lock_guard lock(mutex_); !idle_.empty()) {
    connection = std::move(idle_.back());
    idle_.pop_back();
  }
  if (!connection) connection = std::make_unique<Connection>();
  Outcome outcome = connection->run(options_, exchange, cancel);

  std::vector<std::unique_ptr<Connection>> suspects;  // They are closed after the lock is released.
  const std::lock_guard lock(mutex_);
  if (!outcome.fault.empty()) {
    suspects.swap(idle_);  // If the network has failed, the idle ones are dead too.
  } else if (idle_.size() < most_idle_connections) {
    idle_.push_back(std::move(connection));
  }
  return outcome;
}

}  // namespace drywood::http
