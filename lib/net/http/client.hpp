// HTTP exchanges with one server, over connections that are kept. It holds libcurl in one file.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "http/settings.hpp"

namespace drywood::http {

using Clock = std::chrono::steady_clock;

inline Clock::duration ticks(Milliseconds time) { return std::chrono::ceil<Clock::duration>(time); }

struct Head {
  long status = 0;      ///< 0 until the server has answered.
  bool events = false;  ///< The body is a stream of events.
};

struct Exchange {
  const char* method = "GET";
  std::string path{};  ///< After the base, from its slash.
  std::vector<std::string> headers{};
  std::string_view body{};
  Clock::duration silence{};
  std::optional<Clock::duration> limit{};  ///< For the whole exchange.
  /// Takes each part of the body, and returns whether it needs more. It may throw.
  std::function<bool(const Head&, std::string_view)> receive{};
};

struct Ending {
  Head head{};
  std::string fault{};   ///< What broke the exchange off; empty if nothing did.
  bool lasting = false;  ///< Nobody listens there, or TLS cannot succeed: trying again is no use.
};

/// Safe to share between threads.
class Client {
 public:
  Client(std::string_view url, const HttpOptions& options);
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;
  ~Client();

  const Settings& settings() const noexcept { return settings_; }

  /// Throws `cancelled`, and what `receive` throws.
  Ending run(const Exchange& exchange, const std::stop_token& cancel);

 private:
  class Line;

  Settings settings_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Line>> idle_;
};

}  // namespace drywood::http
