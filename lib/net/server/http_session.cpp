// cpp-httplib parses and writes HTTP, over our own `Connection`. Its own sockets and pool would let
// open streams starve /health, and it bounds neither the time nor (in 0.11) the size of a request.
#include "server/http_session.hpp"

#include <httplib.h>

#include <charconv>

#include "base/strings.hpp"
#include "format/json.hpp"

namespace drywood::server {
namespace {

constexpr std::size_t most_header_bytes = 32768;

/// Has the pure virtual functions of every version, so not all of them override one.
// NOLINTBEGIN(modernize-use-override)
class ConnectionStream final : public httplib::Stream {
 public:
  explicit ConnectionStream(Connection& connection) : connection_(connection) {}

  ssize_t read(char* bytes, std::size_t size) {
    return static_cast<ssize_t>(connection_.read({bytes, size}));
  }
  ssize_t write(const char* bytes, std::size_t size) {
    return connection_.write({bytes, size}) ? static_cast<ssize_t>(size) : -1;
  }
  /// cpp-httplib 0.11 refuses real descriptors from 1,024 up, although it never calls `select` on
  /// ours.
  socket_t socket() const { return INVALID_SOCKET; }

  // `read` and `write` do the waiting, and no handler asks for addresses.
  bool is_readable() const { return true; }
  bool is_writable() const { return true; }
  bool wait_readable() const { return true; }
  bool wait_writable() const { return true; }
  void get_remote_ip_and_port(std::string& /*ip*/, int& /*port*/) const {}
  void get_local_ip_and_port(std::string& /*ip*/, int& /*port*/) const {}
  time_t duration() const { return 0; }

 private:
  Connection& connection_;
};
// NOLINTEND(modernize-use-override)

ApiError too_slow() {
  return {408, "request_timeout", "the request took longer to arrive than --client-timeout"};
}

class Session : private httplib::Server {
 public:
  Session(Connection& connection, std::size_t max_body, const HttpHandlers& handlers)
      : connection_(connection), max_body_(max_body), handlers_(handlers) {
    // Without one, it ends streams as if it were shutting down.
    svr_sock_ = static_cast<socket_t>(connection.socket().handle());
    set_pre_routing_handler([this](const httplib::Request& in, httplib::Response& out) {
      if (in.method == "POST" && has_body_) return HandlerResponse::Unhandled;
      respond(in, out, nullptr);
      return HandlerResponse::Handled;
    });
    Post("/", [this](const httplib::Request& in, httplib::Response& out,
                     const httplib::ContentReader& reader) { respond(in, out, &reader); });
    set_error_handler(HandlerWithResponse([this](const httplib::Request&, httplib::Response& out) {
      if (!out.body.empty()) return HandlerResponse::Unhandled;
      send(error_response(malformed()), out);
      return HandlerResponse::Handled;
    }));
    set_post_routing_handler([this](const httplib::Request&, httplib::Response& out) {
      out.headers.erase("Keep-Alive");
      if (out.has_header("Connection")) reusable_ = false;
      if (!reusable_ && !out.has_header("Connection")) out.set_header("Connection", "close");
      connection_.allow(0);  // Newer versions would go on to read a body that we refused.
      handlers_.count(out.status);
    });
  }

  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session() override { svr_sock_ = INVALID_SOCKET; }

  /// Whether another request may follow.
  bool answer_one() {
    connection_.allow(most_header_bytes);
    reusable_ = false;
    target_ = "a request";
    ConnectionStream stream(connection_);
    bool closed = false;
    return process(*this, stream, closed) && !closed && reusable_;
  }

 private:
  template <class Self>
  static bool process(Self& self, httplib::Stream& stream, bool& closed) {
    const std::function<void(httplib::Request&)> setup = [&self](auto& in) { self.prepare(in); };
    if constexpr (requires { self.process_request(stream, false, closed, setup); }) {
      return self.process_request(stream, false, closed, setup);
    } else {
      return self.process_request(stream, "", 0, "", 0, false, closed, setup);
    }
  }

  /// Turns off the library's routing, ranges, forms and compression.
  void prepare(httplib::Request& in) {
    path_ = std::exchange(in.path, "/");
    target_ = format_text("{} {}", is_visible_ascii(in.method) ? in.method : "?", quote(path_));
    in.ranges.clear();
    for (const char* name : {"Accept-Encoding", "Content-Type", "Upgrade"}) in.headers.erase(name);
    has_body_ = in.has_header("Transfer-Encoding") || in.has_header("Content-Length");
    reusable_ =
        !has_body_ && (in.method == "GET" || in.method == "OPTIONS") && in.version == "HTTP/1.1";
  }

  ApiError malformed() const {
    if (connection_.violation() == Connection::Violation::too_slow) return too_slow();
    if (connection_.violation() == Connection::Violation::too_large) {
      return {431, "headers_too_large",
              format_text("the headers have more than {} bytes", most_header_bytes)};
    }
    return {400, "malformed_request", "not an HTTP/1.1 request, or it has a line over 8192 bytes"};
  }

  ApiError too_large() const {
    return {413, "body_too_large", format_text("the body has more than {} bytes", max_body_)};
  }

  void check_framing(const httplib::Request& in) const {
    if (in.has_header("Content-Encoding") &&
        in.get_header_value("Content-Encoding") != "identity") {
      throw ApiError(415, "unsupported", "Content-Encoding: send the body uncompressed");
    }
    if (in.headers.count("Content-Length") + in.headers.count("Transfer-Encoding") != 1) {
      throw ApiError(400, "malformed_request", "expected one Content-Length or Transfer-Encoding");
    }
    if (in.get_header_value("Transfer-Encoding") == "chunked") return;
    const std::string text = in.get_header_value("Content-Length");
    std::uint64_t length = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), length);
    if (error == std::errc::invalid_argument || end != text.data() + text.size()) {
      throw ApiError(400, "malformed_request", "expected a Content-Length, or a chunked body");
    }
    if (error != std::errc() || length > max_body_) throw too_large();
  }

  std::string read_body(const httplib::Request& in, const httplib::ContentReader& reader,
                        BodyBudget::Charge& charge) {
    check_framing(in);
    connection_.allow(2 * max_body_ + most_header_bytes);  // With room for the sizes of chunks.
    std::string body;
    const bool whole = reader([&](const char* bytes, std::size_t size) {
      if (body.append(bytes, size).size() > max_body_) return false;
      charge.grow_to(body.size());
      return true;
    });
    const Connection::Violation violation = connection_.violation();
    if (body.size() > max_body_ || violation == Connection::Violation::too_large) throw too_large();
    if (violation == Connection::Violation::too_slow) throw too_slow();
    if (!whole) throw ApiError(400, "malformed_request", "the body is cut short or badly chunked");
    // cpp-httplib 0.11 takes some bad chunks for the end of the body, and the rest would pass for a
    // request.
    reusable_ = in.has_header("Content-Length") && in.version == "HTTP/1.1";
    return body;
  }

  void respond(const httplib::Request& in, httplib::Response& out,
               const httplib::ContentReader* reader) {
    const HttpRequest request{
        .connection = connection_,
        .method = in.method == "HEAD" ? "GET" : in.method,
        .path = path_,
        .header =
            [&in](const char* name) {
              std::string value = in.get_header_value(name);
              return value.empty() ? std::nullopt : std::optional(std::move(value));
            },
        .read_body =
            [&](BodyBudget::Charge& charge) {
              return reader != nullptr ? read_body(in, *reader, charge) : std::string();
            }};
    send(handlers_.respond(request), out, in.version == "HTTP/1.1");
  }

  void send(HttpResponse response, httplib::Response& out, bool chunked = true) {
    if (!response.problem.empty()) {
      // A message may quote any bytes, and a JSON string is valid text on one line.
      handlers_.log(format_text("{} to {}: {}", response.status, target_,
                                Json(response.problem).dump_strict()));
    }
    out.status = response.status;
    for (const auto& [name, value] : response.headers) out.set_header(name, value);
    if (!response.next_part) return out.set_content(response.body, response.type);
    auto provide = [next = std::move(response.next_part)](std::size_t, httplib::DataSink& sink) {
      const std::string part = next();
      if (!part.empty()) return sink.write(part.data(), part.size());
      sink.done();
      return true;
    };
    if (chunked) return out.set_chunked_content_provider(response.type, std::move(provide));
    out.set_content_provider(response.type, std::move(provide));  // HTTP/1.0, as nginx's default.
  }

  Connection& connection_;
  std::size_t max_body_;
  const HttpHandlers& handlers_;
  std::string path_;
  std::string target_;  ///< The request, as the log names it.
  bool has_body_ = false;
  bool reusable_ = false;  ///< The request has been read to its end.
};

}  // namespace

HttpResponse error_response(const ApiError& error) {
  const int status = error.status();
  HttpResponse response{.status = status, .body = error.json()};
  // A client that has left was not rejected.
  if (status != 499) response.problem = error.error().message;
  if (status == 401) response.headers.emplace_back("WWW-Authenticate", "Bearer");
  if (status == 429 || status == 503) response.headers.emplace_back("Retry-After", "1");
  return response;
}

void run_session(Connection& connection, std::size_t max_body, const HttpHandlers& handlers) {
  Session session(connection, max_body, handlers);
  while (connection.await_request()) {
    const bool more = session.answer_one();
    connection.unpin();
    if (!more) return connection.linger();
  }
}

}  // namespace drywood::server
